"""Slots, the places where an anchor predicts a box, and those that an object proposes for itself.

Slots are numbered by level, row, column and anchor. That is how the maps lie in memory, so nothing is transposed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import centres, from_centres, sides
from yolojax.nn.ops import Map
from yolojax.objects import Objects

Anchors = tuple[tuple[tuple[int | float, int | float], ...], ...]  # level, anchor, (width, height) in pixels
MAX_RATIO = 4  # a slot cannot predict a side of four times its anchor's, or more
ANCHORS_PER_CELL = 3
OBJECTNESS, FIRST_CLASS = 4, 5  # where they lie in a slot's logits, after the box's four
DIRECTIONS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)], np.float32)  # own cell, left, up, right, down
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

    def __init__(self, maps: Sequence[Map], anchors: Anchors, strides: Sequence[int]) -> None:
        self.anchors = np.array(anchors, np.float32)  # level, anchor, (width, height) in pixels
        self.strides = np.array(strides, np.float32)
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


def fits(
    size: Float[Array | np.ndarray, "*#n 2"], anchor: Float[np.ndarray, "*#n 2"]
) -> Bool[Array | np.ndarray, "*n"]:
    """Whether both sides are within `MAX_RATIO` of the anchor's, either way."""
    close = (size < MAX_RATIO * anchor) & (MAX_RATIO * size > anchor)
    return close[..., 0] & close[..., 1]


class Pairs(NamedTuple):
    """An ordered list of slots, each with an object. A slot may occur more than once. Real pairs come first."""

    slots: Int[Array, "*batch e"]
    owners: Int[Array, "*batch e"]
    valid: Bool[Array, "*batch e"]


def packed(slots: Int[Array, "e"], owners: Int[Array, "e"], keep: Bool[Array, "e"], length: int, grid: Grid) -> Pairs:
    """The pairs to keep, in order. Padding names a slot past the end, which scatters drop at no cost."""
    position = jnp.where(keep, jnp.cumsum(keep) - 1, length)
    slots = jnp.full(length, grid.size).at[position].set(slots, mode="drop")
    owners = jnp.zeros(length, int).at[position].set(owners, mode="drop")
    return Pairs(slots, owners, slots < grid.size)


def propose(objects: Objects, grid: Grid, reach: float) -> Pairs:
    """For each anchor that an object fits: its own cell, and the neighbours that its centre is within `reach` of.

    Listed by level, direction, anchor and object, which are the axes below. Ties go by this order.
    """
    cells = grid.cells[:, None, None, None]
    step = DIRECTIONS[None, :, None, None]
    centre = centres(objects.boxes)[None, None, None] / grid.strides[:, None, None, None, None]

    from_edge = jnp.where(step < 0, centre, cells - centre)  # of the map, in the direction of the step
    reached = ((step == 0) | ((from_edge % 1 < reach) & (from_edge > 1))).all(axis=-1)
    fitting = fits(sides(objects.boxes)[None, None, None], grid.anchors[:, None, :, None])
    proposed = reached & fitting & objects.valid[None, None, None]

    cell = jnp.clip(jnp.floor(centre + reach * step).astype(int), 0, cells - 1)
    _, _, anchor, owner = jnp.indices(proposed.shape)
    slot = grid.starts[:, None, None, None] + (cell[..., 1] * cells[..., 0] + cell[..., 0]) * ANCHORS_PER_CELL + anchor
    return packed(slot.ravel(), owner.ravel(), proposed.ravel(), proposed.size, grid)
