"""Bodies, and the registry of models."""
