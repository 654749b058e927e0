"""YOLOv7's loss: CIoU for the matched boxes, and cross-entropy for objectness and classes."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeFloat

from yolojax.base.settings import Settings
from yolojax.models.ciou import ciou
from yolojax.models.family import Terms
from yolojax.models.yolov7.candidates import Pairs, propose
from yolojax.models.yolov7.grid import FIRST_CLASS, OBJECTNESS, TUNED_SIDE, Grid, by_slot
from yolojax.models.yolov7.presets import Anchors
from yolojax.models.yolov7.simota import simota
from yolojax.nn.ops import Map, softplus
from yolojax.objects import Objects

LEAD_REACH, AUXILIARY_REACH = 0.5, 1.0  # three cells an object and anchor, and five
POOL = {3: 10, 4: 20}  # by the number of levels
OBJECTNESS_BALANCE = {3: (4, 1, 0.4), 4: (4, 1, 0.25, 0.06)}
FOCAL_ALPHA = 0.25


class LossSettings(Settings):
    """The gains are for three levels, 80 classes and 640×640 pixels, and are rescaled for others."""

    box: NonNegativeFloat = 0.05
    obj: NonNegativeFloat = 0.7
    cls: NonNegativeFloat = 0.3
    auxiliary: NonNegativeFloat = 0.25  # the auxiliary head's weight against the lead head's
    focal_gamma: NonNegativeFloat = 0.0  # 0 is plain cross-entropy
    label_smoothing: Annotated[float, Field(ge=0, le=1)] = 0.0
    simota: bool = True  # otherwise every candidate goes to the object that proposed it
    equal_matches: bool = False  # otherwise each level weighs the same, even one with a single match


class Outputs(NamedTuple):
    """A map of logits a level, finest first."""

    lead: Sequence[Map]
    auxiliary: Sequence[Map] = ()


def detection_loss(outputs: Outputs, objects: Objects, anchors: Anchors, settings: LossSettings) -> Terms:
    grid, lead, objects = Grid(outputs.lead, anchors), by_slot(outputs.lead), with_harmless_padding(objects)
    terms = head_terms(lead, assign(lead, objects, grid, LEAD_REACH, settings), objects, grid, settings)
    if outputs.auxiliary:
        coarse = assign(lead, objects, grid, AUXILIARY_REACH, settings)
        extra = head_terms(by_slot(outputs.auxiliary), coarse, objects, grid, settings)
        terms = {name: term + settings.auxiliary * extra[name] for name, term in terms.items()}

    pixels, classes = float(np.prod(grid.cells[0] * grid.strides[0])), lead.shape[-1] - FIRST_CLASS
    gains = {"box": settings.box, "obj": settings.obj * pixels / TUNED_SIDE**2, "cls": settings.cls * classes / 80}
    return {name: gains[name] * 3 / len(anchors) * term for name, term in terms.items()}


def with_harmless_padding(objects: Objects) -> Objects:
    """A NaN in the padding would reach the gradients through any later mask."""
    unit_box = jnp.array([[[0.0, 0.0, 1.0, 1.0]]])
    boxes = jnp.where(objects.valid[..., None], objects.boxes, unit_box)
    return Objects(boxes, jnp.where(objects.valid, objects.labels, 0), objects.valid)


def assign(lead: Float[Array, "n s d"], objects: Objects, grid: Grid, reach: float, settings: LossSettings) -> Pairs:
    """The lead head's predictions decide, for the auxiliary head too."""
    candidates = jax.vmap(lambda objects: propose(objects, grid, reach))(objects)
    return simota(lead, candidates, objects, grid, POOL[len(grid.strides)]) if settings.simota else candidates


def head_terms(
    logits: Float[Array, "n s d"], matches: Pairs, objects: Objects, grid: Grid, settings: LossSettings
) -> Terms:
    """Sums over levels of means over the whole batch: of its matches, and for objectness of all its slots."""
    box, obj, cls = jax.vmap(partial(image_losses, grid=grid, settings=settings))(logits, matches, objects)
    slots = matches.slots[..., None]
    on_level = (slots >= grid.starts[None, None]) & (slots < (grid.starts + grid.counts)[None, None])
    match_weight = (on_level / jnp.maximum(on_level.sum(axis=(0, 1), keepdims=True), 1)).sum(axis=-1)
    if settings.equal_matches:
        match_weight = on_level.any(axis=-1) * len(grid.strides) / jnp.maximum(on_level.sum(), 1)
    slot_weight = np.repeat(OBJECTNESS_BALANCE[len(grid.strides)] / grid.counts, grid.counts).astype(np.float32)
    return {
        "box": (match_weight * box).sum(),
        "obj": (slot_weight * obj.mean(axis=0)).sum(),
        "cls": (match_weight * cls).sum(),
    }


def image_losses(
    logits: Float[Array, "s d"], matches: Pairs, objects: Objects, grid: Grid, settings: LossSettings
) -> tuple[Float[Array, "e"], Float[Array, "s"], Float[Array, "e"]]:
    """Each match's box loss, each slot's objectness loss and each match's class loss."""
    matched = logits.at[matches.slots].get(mode="fill", fill_value=0).astype(jnp.float32)
    places = grid.places(matches.slots)
    quality = ciou(places.predicted(matched), places.to_cells(objects.boxes[matches.owners]))

    objectness = logits[:, OBJECTNESS].astype(jnp.float32)
    obj = cross_entropy(objectness, objectness_targets(quality, matches, grid), settings.focal_gamma)

    classes = logits.shape[-1] - FIRST_CLASS
    if classes == 1:  # objectness says it all
        return 1 - quality, obj, jnp.zeros_like(quality)
    one_hot = jax.nn.one_hot(objects.labels[matches.owners], classes)
    targets = one_hot + settings.label_smoothing * (0.5 - one_hot)
    return 1 - quality, obj, cross_entropy(matched[:, FIRST_CLASS:], targets, settings.focal_gamma).mean(axis=-1)


def objectness_targets(quality: Float[Array, "e"], matches: Pairs, grid: Grid) -> Float[Array, "s"]:
    """The CIoU of each slot's last match, if positive. Which of several writes wins a scatter is unspecified."""
    position = jnp.arange(len(quality))
    last = jnp.zeros(grid.size, int).at[matches.slots].max(position, mode="drop")
    winners = jnp.where(last[matches.slots] == position, matches.slots, grid.size)
    return jnp.zeros(grid.size).at[winners].set(jnp.maximum(jax.lax.stop_gradient(quality), 0), mode="drop")


def cross_entropy(logits: Float[Array, "*n"], targets: Float[Array, "*n"], focal_gamma: float) -> Float[Array, "*n"]:
    if focal_gamma:
        return optax.sigmoid_focal_loss(logits, targets, alpha=FOCAL_ALPHA, gamma=focal_gamma)
    return softplus(logits) - logits * targets
