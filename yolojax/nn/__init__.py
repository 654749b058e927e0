"""The layers and array operations that networks are made of."""
