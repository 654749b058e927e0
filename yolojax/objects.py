"""What is in an image: the objects that are labelled, and those that a detector found."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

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

    def __getitem__(self, rows: int | slice | list[int] | np.ndarray) -> Self:
        """The detections that a mask, indices, a slice or one index choose, such as `found[found.scores > 0.8]`.

        Every field that is an array has a row for each box, and is selected from. One index gives a set of one.
        """
        chosen = [rows] if isinstance(rows, int | np.integer) else rows
        arrays = {name: value[chosen] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)
