"""The paper's sum-squared loss."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat

from yolojax.base.settings import Settings
from yolojax.boxes import centres, iou, sides
from yolojax.models.family import Terms
from yolojax.models.yolov1.grid import Grid, Prediction, Target, decode_box, encode, over_cells
from yolojax.objects import Objects


class LossSettings(Settings):
    coord: NonNegativeFloat = 5.0  # the paper's two λ
    no_object: NonNegativeFloat = 0.5


def responsible_box(boxes: Float[Array, "b 4"], truth: Float[Array, "4"]) -> Int[Array, ""]:
    """Which of a cell's boxes answers for its object: the best overlap, or the nearest if none overlaps."""
    overlap = iou(boxes, truth[None])
    error = boxes - truth[None]
    distance = (centres(error) ** 2 + sides(error) ** 2).sum(-1)
    return jnp.where(overlap.max() > 0, overlap.argmax(), distance.argmin())


def cell_loss(cell: Int[Array, "2"], found: Prediction, target: Target, grid: Grid, settings: LossSettings) -> Terms:
    boxes = jax.vmap(lambda box: decode_box(cell, box, grid))(jax.lax.stop_gradient(found.boxes))
    truth = decode_box(cell, target.box, grid)
    responsible = target.occupied & (jnp.arange(len(boxes)) == responsible_box(boxes, truth))
    wanted_classes = jax.nn.one_hot(target.label, len(found.classes))
    return {
        "coord": settings.coord * ((found.boxes - target.box[None]) ** 2).sum(where=responsible[:, None]),
        "object": ((iou(boxes, truth[None]) - found.confidence) ** 2).sum(where=responsible),
        "no_object": settings.no_object * (found.confidence**2).sum(where=~responsible),
        "class": ((wanted_classes - found.classes) ** 2).sum() * target.occupied,
    }


def image_loss(found: Prediction, objects: Objects, settings: LossSettings) -> Terms:
    """The four terms, summed over one image's cells. Boxes are fractions of the image."""
    grid = (found.classes.shape[0], found.classes.shape[1])
    targets = encode(objects, grid)
    terms = over_cells(lambda cell, own, target: cell_loss(cell, own, target, grid, settings), grid, found, targets)
    return jax.tree.map(jnp.sum, terms)
