"""The optimiser, the compiled step and the loop round it."""
