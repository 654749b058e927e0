"""What is in an image: the objects that are labelled, and those that a detector found."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Objects(NamedTuple):
    """The labelled objects of a sample, a tile or a batch, as NumPy or JAX arrays.

    Attributes:
        boxes: x1, y1, x2, y2 in pixels.
        labels: Class indices.
        valid: Which rows count. The others are padding, or objects to ignore, and may hold anything.
    """

    boxes: Float[Any, "*batch m 4"]
    labels: Int[Any, "*batch m"]
    valid: Bool[Any, "*batch m"]


@dataclass(frozen=True)
class Detections:
    """Best first, in the original image's pixels."""

    boxes: Float[np.ndarray, "n 4"]
    scores: Float[np.ndarray, "n"]
    labels: Int[np.ndarray, "n"]

    def __len__(self) -> int:
        return len(self.scores)
