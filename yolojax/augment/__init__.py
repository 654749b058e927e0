"""Augmentation on the device: geometry, one resampling, colour."""

from yolojax.augment.batch import augment_batch
from yolojax.augment.colour import scale_hsv
from yolojax.augment.recipe import AugmentSettings

__all__ = ["AugmentSettings", "augment_batch", "scale_hsv"]
