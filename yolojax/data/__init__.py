"""From files to augmented batches."""
