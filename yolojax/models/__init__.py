"""Networks, their losses, and the table of models."""
