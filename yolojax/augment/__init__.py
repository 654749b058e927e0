"""Augmentation on the device: geometry, one resampling, colour."""
