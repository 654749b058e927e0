"""The slots that an image's objects propose for themselves, whatever the network predicts."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from yolojax.boxes import centres, sides
from yolojax.models.yolov7.anchors import fits
from yolojax.models.yolov7.grid import ANCHORS_PER_CELL, Grid
from yolojax.objects import Objects

DIRECTIONS = np.array([(0, 0), (-1, 0), (0, -1), (1, 0), (0, 1)], np.float32)  # own cell, left, up, right, down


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
