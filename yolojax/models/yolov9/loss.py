"""The loss: CIoU and distribution focal loss at the positions that objects own, and cross-entropy everywhere."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import NonNegativeFloat

from yolojax.base.settings import Settings
from yolojax.models.ciou import ciou
from yolojax.models.family import Terms
from yolojax.models.yolov9.assignment import Predictions, Targets, assign
from yolojax.models.yolov9.head import BINS, Grid, HeadOutputs, boxes_in_cells
from yolojax.nn.ops import softplus
from yolojax.objects import Objects


class LossSettings(Settings):
    box: NonNegativeFloat = 7.5
    cls: NonNegativeFloat = 0.5
    dfl: NonNegativeFloat = 1.5
    aux: NonNegativeFloat = 0.25  # the auxiliary head's weight, where there is one
    small_objects: bool = False  # give objects smaller than a stride positions too, as Ultralytics does


def detection_loss(heads: Sequence[HeadOutputs], objects: Objects, settings: LossSettings) -> Terms:
    """For the lead head and, if there are two, the auxiliary one. Each has its own assignment."""
    gains = {"box": settings.box, "cls": settings.cls, "dfl": settings.dfl}
    lead, *others = (head_terms(head, objects, settings.small_objects) for head in heads)
    return {name: gain * (lead[name] + settings.aux * sum(aux[name] for aux in others)) for name, gain in gains.items()}


@jax.jit(static_argnames="small_objects")  # traced once for both heads
def head_terms(head: HeadOutputs, objects: Objects, small_objects: bool) -> Terms:
    """Without gains: sums over the batch, divided by the sum of its target scores."""
    grid = head.grid()
    edge_logits, class_logits = head.by_position()
    boxes = jax.vmap(boxes_in_cells, (0, None))(edge_logits, grid)
    targets = batch_targets(boxes, class_logits, grid, objects, small_objects)
    sums = jax.vmap(image_terms, (0, 0, 0, 0, None))(boxes, edge_logits, class_logits, targets, grid)
    return {name: values.sum() / jnp.maximum(targets.score.sum(), 1) for name, values in sums.items()}


def batch_targets(
    boxes: Float[Array, "n p 4"], class_logits: Float[Array, "n p c"], grid: Grid, objects: Objects, small_objects: bool
) -> Targets:
    """Assign each image's objects to its positions, given their `boxes` in cells. No gradient passes."""
    rows_in_use = objects.valid.sum(1).max()

    def for_image(boxes: Array, class_logits: Array, objects: Objects) -> Targets:
        predictions = Predictions(grid.points * grid.strides, boxes * grid.strides, class_logits)
        return assign(predictions, objects, rows_in_use, small_objects)

    return jax.vmap(for_image)(*jax.lax.stop_gradient((boxes, class_logits, objects)))


def image_terms(
    boxes: Float[Array, "p 4"],
    edge_logits: Float[Array, "p 4 bins"],
    class_logits: Float[Array, "p c"],
    targets: Targets,
    grid: Grid,
) -> Terms:
    """Sums over one image's positions. The background's score of 0 keeps it out of all but the class term."""
    truth, class_logits = targets.box / grid.strides, class_logits.astype(jnp.float32)
    is_label = targets.label[:, None] == jnp.arange(class_logits.shape[1])[None]
    class_targets = jnp.where(is_label, targets.score[:, None], 0)
    return {
        "box": (targets.score * (1 - ciou(boxes, truth))).sum(),
        "cls": (softplus(class_logits) - class_targets * class_logits).sum(),
        "dfl": (targets.score * distribution_focal_loss(edge_logits, truth, grid)).sum(),
    }


def distribution_focal_loss(
    edge_logits: Float[Array, "p 4 bins"], truth: Float[Array, "p 4"], grid: Grid
) -> Float[Array, "p"]:
    """Cross-entropy against each true distance, shared between the two bins round it; the mean of the four edges."""
    distances = jnp.concatenate([grid.points - truth[:, :2], truth[:, 2:] - grid.points], axis=-1)
    distances = jnp.clip(distances, 0, BINS - 1.01)
    shares = jnp.maximum(1 - jnp.abs(distances[..., None] - jnp.arange(BINS)[None, None]), 0)
    return (jax.nn.logsumexp(edge_logits, axis=-1) - (shares * edge_logits).sum(-1)).mean(-1)
