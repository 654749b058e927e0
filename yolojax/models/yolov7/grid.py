"""Slots, the places that predict a box, and how their logits become one.

Slots are numbered by level, row, column and anchor. That is how the maps lie in memory, so nothing is transposed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from yolojax.boxes import from_centres
from yolojax.models.yolov7.presets import Anchors
from yolojax.nn.ops import Map

STRIDES = (8, 16, 32, 64)
ANCHORS_PER_CELL = 3
OBJECTNESS, FIRST_CLASS = 4, 5  # where they lie in a slot's logits, after the box's four
TUNED_SIDE = 640  # the image size that the published priors and gains refer to


def by_slot(maps: Sequence[Map]) -> Float[Array, "n s d"]:
    """One head's maps as a row of logits a slot."""
    return jnp.concatenate([x.reshape(x.shape[0], -1, x.shape[-1] // ANCHORS_PER_CELL) for x in maps], axis=1)


class Places(NamedTuple):
    """Where some slots are. "In cells" means in units of a slot's stride, from its cell's top left corner."""

    origin: Float[Array, "*n 4"]  # column, row, column, row
    stride: Float[Array, "*n 1"]
    anchor: Float[Array, "*n 2"]  # in cells

    def predicted(self, logits: Float[Array, "*n d"]) -> Float[Array, "*n 4"]:
        """The slots' boxes, in cells."""
        doubled = 2 * jax.nn.sigmoid(logits[..., :OBJECTNESS])
        return from_centres(doubled[..., :2] - 0.5, doubled[..., 2:] ** 2 * self.anchor)

    def to_pixels(self, boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 4"]:
        return (boxes + self.origin) * self.stride

    def to_cells(self, boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 4"]:
        return boxes / self.stride - self.origin


class Grid:
    """The slots of one image size. All of it is known while tracing."""

    def __init__(self, maps: Sequence[Map], anchors: Anchors) -> None:
        self.anchors = np.array(anchors, np.float32)  # level, anchor, (width, height) in pixels
        self.strides = np.array(STRIDES[: len(maps)], np.float32)
        self.cells = np.array([(x.shape[2], x.shape[1]) for x in maps])  # level, (columns, rows)
        self.counts = self.cells.prod(axis=1) * ANCHORS_PER_CELL  # slots a level
        self.starts = self.counts.cumsum() - self.counts
        self.size = int(self.counts.sum())
        self._table = np.concatenate([self._level_table(level) for level in range(len(maps))], dtype=np.float32)

    def _level_table(self, level: int) -> Float[np.ndarray, "s 7"]:
        (columns, rows), stride = self.cells[level], self.strides[level]
        row, column, anchor = np.indices((rows, columns, ANCHORS_PER_CELL)).reshape(3, -1)
        return np.column_stack(
            [column, row, column, row, np.full(len(row), stride), self.anchors[level, anchor] / stride]
        )

    def places(self, slots: Int[Array, "*n"] | None = None) -> Places:
        """Of `slots`, or of all. A number past the end gets the last slot's."""
        table = jnp.asarray(self._table)
        if slots is not None:
            table = jnp.take(table, slots, axis=0, mode="clip")
        return Places(table[..., :4], table[..., 4:5], table[..., 5:])
