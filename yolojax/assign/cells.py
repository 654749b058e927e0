"""YOLOv1's encoding (arXiv 1506.02640): an object belongs to the cell that holds its centre.

A cell's box is (x, y, √w, √h): its centre's offset in the cell, and its share of the image's sides.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import centres, from_centres, iou, sides
from yolojax.objects import Objects

Grid = tuple[int, int]  # rows, columns
SMALLEST_SIDE = 0.005  # of the image; Darknet skips smaller boxes


class Prediction(NamedTuple):
    boxes: Float[Array, "*cells b 4"]
    confidence: Float[Array, "*cells b"]
    classes: Float[Array, "*cells c"]


class Target(NamedTuple):
    box: Float[Array, "*cells 4"]
    label: Int[Array, "*cells"]
    occupied: Bool[Array, "*cells"]


def over_cells(function: Callable[..., Any], grid: Grid, *per_cell: Any) -> Any:
    """Call `function(cell, *that cell's arguments)` for every cell, given as (column, row)."""
    cells = np.stack(np.meshgrid(np.arange(grid[1]), np.arange(grid[0])), axis=-1)
    return jax.vmap(jax.vmap(function))(cells, *per_cell)


def encode_cell(cell: Int[Array, "2"], objects: Objects, grid: Grid) -> Target:
    """The first object whose centre lies in the cell. Boxes are fractions of the image."""
    extent = jnp.array([grid[::-1]])
    position, size = centres(objects.boxes) * extent, sides(objects.boxes)
    home = jnp.clip(jnp.floor(position), 0, extent - 1)
    here = objects.valid & (home == cell[None]).all(-1) & (size >= SMALLEST_SIDE).all(-1)
    first, occupied = here.argmax(), here.any()
    box = jnp.concatenate([position[first] - cell, jnp.sqrt(size[first])])
    return Target(jnp.where(occupied, box, 0), objects.labels[first], occupied)


def encode(objects: Objects, grid: Grid) -> Target:
    """One image's targets."""
    return over_cells(lambda cell: encode_cell(cell, objects, grid), grid)


def decode_box(cell: Int[Array, "2"], box: Float[Array, "4"], grid: Grid) -> Float[Array, "4"]:
    """Corners, as fractions of the image."""
    return from_centres((cell + box[:2]) / jnp.array(grid[::-1]), box[2:] ** 2)


def lost_share(boxes: list[Float[np.ndarray, "_m 4"]], grid: Grid) -> float:
    """The share of objects that get no cell of their own, given each image's boxes as fractions."""
    image = np.repeat(np.arange(len(boxes)), [len(own) for own in boxes])
    corners, extent = np.concatenate(boxes), np.array(grid[::-1])
    column, row = np.clip((corners[:, :2] + corners[:, 2:]) / 2 * extent, 0, extent - 1).astype(int).T
    large = (corners[:, 2:] - corners[:, :2] >= SMALLEST_SIDE).all(-1)
    taken = np.unique(((image * grid[0] + row) * grid[1] + column)[large])
    return (len(corners) - len(taken)) / max(len(corners), 1)


def responsible_box(boxes: Float[Array, "b 4"], truth: Float[Array, "4"]) -> Int[Array, ""]:
    """Which of a cell's boxes answers for its object: the best overlap, or the nearest if none overlaps."""
    overlap = iou(boxes, truth[None])
    error = boxes - truth[None]
    distance = (centres(error) ** 2 + sides(error) ** 2).sum(-1)
    return jnp.where(overlap.max() > 0, overlap.argmax(), distance.argmin())
