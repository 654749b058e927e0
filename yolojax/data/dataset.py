"""The one form that every reader produces."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from yolojax.objects import Objects

Pixels = UInt8[np.ndarray, "h w 3"]  # RGB


class Picture(Protocol):
    """Where an image's pixels come from. Threads may read it at once."""

    def read(self, at_least: tuple[int, int] | None = None) -> Pixels:
        """Upright RGB. Given a height and width, the image may come back shrunk, but not below them."""

    def stamp(self) -> str:
        """Text that changes when the pixels do, but not when the data set is moved or copied."""


@dataclass(frozen=True, slots=True)
class Sample:
    """An image and its labels. Boxes are in pixels of the upright image, clipped to it, and have an area."""

    name: str
    id: int | str  # what a COCO results file calls this image
    picture: Picture
    height: int
    width: int
    boxes: Float[np.ndarray, "n 4"]
    labels: Int[np.ndarray, "n"]
    difficult: Bool[np.ndarray, "n"]
    crowd: Bool[np.ndarray, "n"]
    areas: Float[np.ndarray, "n"]  # COCO's own where given: they decide small, medium and large

    @property
    def counted(self) -> Bool[np.ndarray, "n"]:
        """The objects that a detector is trained on and has to find: as in the originals, not difficult or crowds."""
        return ~(self.difficult | self.crowd)

    @property
    def objects(self) -> Objects:
        return Objects(self.boxes, self.labels, self.counted)


@dataclass(frozen=True)
class Dataset:
    """One split."""

    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # what a COCO results file calls each class
    samples: tuple[Sample, ...]
    whole_image: bool = False  # for classification: each image is one object that covers it

    def __len__(self) -> int:
        return len(self.samples)

    def object_counts(self) -> Int[np.ndarray, "classes"]:
        """Of the objects that are trained on and have to be found."""
        labels = np.concatenate([np.zeros(0, int), *(sample.labels[sample.counted] for sample in self.samples)])
        return np.bincount(labels, minlength=len(self.classes))
