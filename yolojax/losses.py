"""The losses of the three heads, as pure functions. Each returns weighted float32 terms by name.

Logits may have any float dtype, and whatever `Objects` marks as not valid may hold anything.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat

from yolojax.assign import cells, task_aligned
from yolojax.assign.chunks import rows_in_use
from yolojax.assign.simota import simota
from yolojax.assign.slots import FIRST_CLASS, OBJECTNESS, TUNED_SIDE, Grid, Pairs, propose
from yolojax.base.settings import Settings, Share
from yolojax.boxes import ciou, iou
from yolojax.nn.ops import softplus
from yolojax.objects import Objects

Terms = dict[str, Float[Array, ""]]
LEAD_REACH, AUXILIARY_REACH = 0.5, 1.0  # three cells an object and anchor, and five
OBJECTNESS_BALANCE = {3: (4, 1, 0.4), 4: (4, 1, 0.25, 0.06)}  # by the number of levels
FOCAL_ALPHA = 0.25


class GridLoss(Settings):
    coord: NonNegativeFloat = 5.0  # the paper's two λ
    no_object: NonNegativeFloat = 0.5


class AnchorLoss(Settings):
    """The gains are for three levels, 80 classes and 640×640 pixels, and are rescaled for others."""

    box: NonNegativeFloat = 0.05
    obj: NonNegativeFloat = 0.7
    cls: NonNegativeFloat = 0.3
    auxiliary: NonNegativeFloat = 0.25  # the auxiliary head's weight against the lead head's
    focal_gamma: NonNegativeFloat = 0.0  # 0 is plain cross-entropy
    label_smoothing: Share = 0.0
    simota: bool = True  # otherwise every candidate goes to the object that proposed it
    equal_matches: bool = False  # otherwise each level weighs the same, even one with a single match


class PointLoss(Settings):
    box: NonNegativeFloat = 7.5
    cls: NonNegativeFloat = 0.5
    dfl: NonNegativeFloat = 1.5
    aux: NonNegativeFloat = 0.25  # the auxiliary head's weight, where there is one
    small_objects: bool = False  # give objects smaller than a stride positions too, as Ultralytics does
    balance: Share = 0  # a run turns it into `class_weights`
    class_weights: tuple[NonNegativeFloat, ...] = ()  # by default, 1 for each


def balancing_weights(counts: Int[np.ndarray, "c"], power: float) -> tuple[float, ...]:
    """For each class, (its objects + 20)^-power, scaled so that the average object weighs 1.

    AP counts each class alike, and rare ones are the slowest to be learnt. The 20 keep the rarest from taking over.
    """
    weights = (counts + 20.0) ** -power
    return tuple((weights / np.average(weights, weights=counts)).round(3).tolist())


def cross_entropy(
    logits: Float[Array, "*n"], targets: Float[Array, "*n"], focal_gamma: float = 0.0
) -> Float[Array, "*n"]:
    """Binary cross-entropy for targets in 0..1; with `focal_gamma`, focal loss (arXiv 1708.02002) with α = 0.25."""
    if focal_gamma:
        return optax.sigmoid_focal_loss(logits, targets, alpha=FOCAL_ALPHA, gamma=focal_gamma)
    return softplus(logits) - logits * targets


def distribution_focal_loss(logits: Float[Array, "*n bins"], distances: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Cross-entropy against a distance in bins, which is shared between the two bins round it (arXiv 2006.04388)."""
    bins = jax.lax.broadcasted_iota(jnp.float32, logits.shape, logits.ndim - 1)
    shares = jnp.maximum(1 - jnp.abs(jnp.clip(distances, 0, logits.shape[-1] - 1.01)[..., None] - bins), 0)
    return jax.nn.logsumexp(logits, axis=-1) - (shares * logits).sum(-1)


def grid_loss(found: cells.Prediction, objects: Objects, settings: GridLoss) -> Terms:
    """YOLOv1's sum-squared error (arXiv 1506.02640, equation 3) over the cells of one image.

    Args:
        found: For each row and column, its boxes, their confidences and its class scores.
        objects: With boxes as fractions of the image's sides.
        settings: The weights of the terms `coord` and `no_object`. The others are `object` and `class`.
    """
    grid = (found.classes.shape[0], found.classes.shape[1])

    def cell_loss(cell: Int[Array, "2"], found: cells.Prediction, target: cells.Target) -> Terms:
        boxes = jax.vmap(lambda box: cells.decode_box(cell, box, grid))(jax.lax.stop_gradient(found.boxes))
        truth = cells.decode_box(cell, target.box, grid)
        responsible = target.occupied & (jnp.arange(len(boxes)) == cells.responsible_box(boxes, truth))
        return {
            "coord": settings.coord * ((found.boxes - target.box[None]) ** 2).sum(where=responsible[:, None]),
            "object": ((iou(boxes, truth[None]) - found.confidence) ** 2).sum(where=responsible),
            "no_object": settings.no_object * (found.confidence**2).sum(where=~responsible),
            "class": ((jax.nn.one_hot(target.label, len(found.classes)) - found.classes) ** 2).sum() * target.occupied,
        }

    return jax.tree.map(jnp.sum, cells.over_cells(cell_loss, grid, found, cells.encode(objects, grid)))


def anchor_loss(
    lead: Float[Array, "n s d"],
    auxiliary: Float[Array, "n s d"] | None,
    objects: Objects,
    grid: Grid,
    settings: AnchorLoss,
) -> Terms:
    """YOLOv7's loss (arXiv 2207.02696) for an average image of a batch.

    `box` is 1 − CIoU and `cls` the cross-entropy of the matched slots. `obj` is the cross-entropy of every slot's
    objectness against the CIoU of its match.

    Args:
        lead: A row of logits for each slot, from `slots.by_slot`. It decides the matches of both heads.
        auxiliary: The same of an auxiliary head, if there is one.
        objects: In pixels.
        grid: The slots' places.
        settings: The terms' gains, and the kind of assignment.
    """
    boxes = jnp.where(objects.valid[..., None], objects.boxes, jnp.array([[[0.0, 0.0, 1.0, 1.0]]]))
    objects = Objects(boxes, jnp.where(objects.valid, objects.labels, 0), objects.valid)  # a NaN would pass any mask
    terms = _anchor_terms(lead, anchor_matches(lead, objects, grid, LEAD_REACH, settings), objects, grid, settings)
    if auxiliary is not None:
        coarse = anchor_matches(lead, objects, grid, AUXILIARY_REACH, settings)
        extra = _anchor_terms(auxiliary, coarse, objects, grid, settings)
        terms = {name: term + settings.auxiliary * extra[name] for name, term in terms.items()}

    pixels, classes = float(np.prod(grid.cells[0] * grid.strides[0])), lead.shape[-1] - FIRST_CLASS
    gains = {"box": settings.box, "obj": settings.obj * pixels / TUNED_SIDE**2, "cls": settings.cls * classes / 80}
    return {name: gains[name] * 3 / len(grid.strides) * term for name, term in terms.items()}


def anchor_matches(
    lead: Float[Array, "n s d"], objects: Objects, grid: Grid, reach: float, settings: AnchorLoss
) -> Pairs:
    candidates = jax.vmap(lambda objects: propose(objects, grid, reach))(objects)
    pool = 10 if len(grid.strides) < 4 else 20
    return simota(lead, candidates, objects, grid, pool) if settings.simota else candidates


def _anchor_terms(
    logits: Float[Array, "n s d"], matches: Pairs, objects: Objects, grid: Grid, settings: AnchorLoss
) -> Terms:
    """Sums over levels of means over the whole batch: of its matches, and for objectness of all its slots."""
    box, obj, cls = jax.vmap(partial(_slot_losses, grid=grid, settings=settings))(logits, matches, objects)
    slots = matches.slots[..., None]
    on_level = (slots >= grid.starts[None, None]) & (slots < (grid.starts + grid.counts)[None, None])
    match_weight = (on_level / jnp.maximum(on_level.sum(axis=(0, 1), keepdims=True), 1)).sum(axis=-1)
    if settings.equal_matches:
        match_weight = on_level.any(axis=-1) * len(grid.strides) / jnp.maximum(on_level.sum(), 1)
    balance = OBJECTNESS_BALANCE.get(len(grid.strides), 4 * (8 / grid.strides) ** 2)
    slot_weight = np.repeat(balance / grid.counts, grid.counts).astype(np.float32)
    return {
        "box": (match_weight * box).sum(),
        "obj": (slot_weight * obj.mean(axis=0)).sum(),
        "cls": (match_weight * cls).sum(),
    }


def _slot_losses(
    logits: Float[Array, "s d"], matches: Pairs, objects: Objects, grid: Grid, settings: AnchorLoss
) -> tuple[Float[Array, "e"], Float[Array, "s"], Float[Array, "e"]]:
    """Each match's box loss, each slot's objectness loss and each match's class loss."""
    matched = logits.at[matches.slots].get(mode="fill", fill_value=0).astype(jnp.float32)
    places = grid.places(matches.slots)
    quality = ciou(places.predicted(matched), places.to_cells(objects.boxes[matches.owners]))

    objectness = logits[:, OBJECTNESS].astype(jnp.float32)
    obj = cross_entropy(objectness, _objectness_targets(quality, matches, grid), settings.focal_gamma)

    classes = logits.shape[-1] - FIRST_CLASS
    if classes == 1:  # objectness says it all
        return 1 - quality, obj, jnp.zeros_like(quality)
    one_hot = jax.nn.one_hot(objects.labels[matches.owners], classes)
    targets = one_hot + settings.label_smoothing * (0.5 - one_hot)
    return 1 - quality, obj, cross_entropy(matched[:, FIRST_CLASS:], targets, settings.focal_gamma).mean(axis=-1)


def _objectness_targets(quality: Float[Array, "e"], matches: Pairs, grid: Grid) -> Float[Array, "s"]:
    """The CIoU of each slot's last match, if positive. Which of several writes wins a scatter is unspecified."""
    position = jnp.arange(len(quality))
    last = jnp.zeros(grid.size, int).at[matches.slots].max(position, mode="drop")
    winners = jnp.where(last[matches.slots] == position, matches.slots, grid.size)
    return jnp.zeros(grid.size).at[winners].set(jnp.maximum(jax.lax.stop_gradient(quality), 0), mode="drop")


@jax.jit(static_argnames="settings")  # traced once for all branches
def point_loss(
    boxes: Float[Array, "n p 4"],
    edge_logits: Float[Array, "n p 4 bins"],
    class_logits: Float[Array, "n p c"],
    points: Float[Array, "p 2"],
    strides: Float[Array, "p 1"],
    objects: Objects,
    settings: PointLoss,
) -> Terms:
    """The loss of YOLOv8 and YOLOv9 (arXiv 2402.13616) for an average image of a batch.

    `box` is 1 − CIoU and `dfl` the distribution focal loss, at the positions that task-aligned assignment gives an
    object, weighted by their target scores. `cls` is the cross-entropy everywhere. All are divided by the sum of the
    target scores. A class's weight multiplies its objects' target scores there, and its own cross-entropy.

    Args:
        boxes: What each position predicts, in units of its stride.
        edge_logits: Its distributions of the distances to the left, top, right and bottom edges.
        class_logits: Its logit for each class.
        points: Its centre, in units of its stride.
        strides: Its stride, in pixels.
        objects: In pixels.
        settings: The terms' gains, the classes' weights, and whether small objects get positions.
    """
    in_use = rows_in_use(objects.valid)

    def image_sums(boxes: Array, edge_logits: Array, class_logits: Array, objects: Objects) -> tuple[Terms, Array]:
        predictions = task_aligned.Predictions(points * strides, boxes * strides, class_logits)
        _, score, label, box = task_aligned.assign(predictions, objects, settings.small_objects, in_use)
        truth, is_label = box / strides, label[:, None] == jnp.arange(class_logits.shape[1])[None]
        distances = jnp.concatenate([points - truth[:, :2], truth[:, 2:] - points], axis=-1)
        classes = cross_entropy(class_logits.astype(jnp.float32), jnp.where(is_label, score[:, None], 0))
        if settings.class_weights:
            weights = jnp.array([settings.class_weights])
            classes, score = classes * weights, score * (is_label * weights).sum(-1)
        return {
            "box": (score * (1 - ciou(boxes, truth))).sum(),
            "cls": classes.sum(),
            "dfl": (score * distribution_focal_loss(edge_logits, distances).mean(-1)).sum(),
        }, score

    sums, scores = jax.vmap(image_sums)(boxes, edge_logits, class_logits, objects)
    return {name: getattr(settings, name) * (each.sum() / jnp.maximum(scores.sum(), 1)) for name, each in sums.items()}
