"""Task-aligned assignment (arXiv 2108.07755): which object each position of an image should learn, and how firmly.

1. A pair of an object and a position has an *overlap* u, the CIoU of their boxes or 0, and an *alignment*
   t = √(the position's score for the object's class) · u⁶.
2. Each object claims the ten best aligned positions inside it.
3. A position with one claim goes to the claimant. One with several goes to the object that overlaps it most, of all
   objects, claimant or not.
4. An owned position's target score is its alignment, scaled so that its owner's best equals its owner's best overlap.

Values pass between objects and positions by masked sums, as TPUs gather and scatter slowly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from yolojax.assign.chunks import over_chunks, rows_in_use
from yolojax.boxes import centres, ciou, from_centres, sides
from yolojax.objects import Objects
from yolojax.ranking import top_entries

CLAIMS = 10
CHUNK = 32  # objects
RUN = 21  # positions that are ranked as one at first; strides 8, 16 and 32 always give a multiple
SMALL_SIDE = 16  # pixels


class Predictions(NamedTuple):
    """One image's, in pixels."""

    points: Float[Array, "p 2"]
    boxes: Float[Array, "p 4"]
    class_logits: Float[Array, "p c"]


class Match(NamedTuple):
    """An object's row, and how well it suits a position."""

    row: Int[Array, "*pairs"]
    overlap: Float[Array, "*pairs"]
    alignment: Float[Array, "*pairs"]


class Tally(NamedTuple):
    """For each position, what the objects so far have made of it."""

    claims: Int[Array, "p"]
    claimant: Match  # a sum over the claimants, which is used only where there is just one
    closest: Match  # the first object with the best overlap


class Targets(NamedTuple):
    """For each position. The background's owner is -1, and the rest of it 0."""

    owner: Int[Array, "p"]
    score: Float[Array, "p"]
    label: Int[Array, "p"]
    box: Float[Array, "p 4"]


def assign(
    predictions: Predictions, objects: Objects, small_objects: bool = False, in_use: Int[Array, ""] | None = None
) -> Targets:
    """What each position of one image should learn. Use `jax.vmap` for a batch. No gradient passes.

    Args:
        predictions: The positions' centres, and the boxes and class logits that they predict.
        objects: In pixels.
        small_objects: As in Ultralytics, positions near an object under 16 pixels count as inside it, and no object
            gets a position that is not inside it.
        in_use: `chunks.rows_in_use` of the whole batch, which is faster under `jax.vmap` than each image's own.
    """
    in_use = rows_in_use(objects.valid) if in_use is None else in_use
    objects = objects._replace(boxes=jnp.where(objects.valid[:, None], objects.boxes, 0))
    predictions, objects = jax.lax.stop_gradient((predictions, objects))
    match = find_owners(predictions, objects, in_use, small_objects)

    def add_targets(targets: Targets, chunk: Objects, rows: Int[Array, "m"], _: None) -> tuple[Targets, None]:
        owns = rows[:, None] == match.row[None]
        best_overlap = jnp.where(owns, match.overlap[None], 0).max(1)
        best_alignment = jnp.where(owns, match.alignment[None], 0).max(1)
        scale = best_overlap / (best_alignment + 1e-9)  # early in training, alignments can be as small as this
        score = targets.score + match.alignment * select(owns, scale[:, None])
        box = targets.box + jnp.stack([select(owns, edge[:, None]) for edge in chunk.boxes.T], axis=-1)
        return Targets(match.row, score, targets.label + select(owns, chunk.labels[:, None]), box), None

    zeros = jnp.zeros_like(match.overlap)
    background = Targets(match.row, zeros, jnp.zeros_like(match.row), jnp.zeros_like(predictions.boxes))
    return over_chunks(add_targets, background, objects, CHUNK, in_use)[0]


def find_owners(predictions: Predictions, objects: Objects, in_use: Int[Array, ""], small_objects: bool) -> Match:
    """Each position's match with its owner. The background's row is -1."""

    def add_claims(tally: Tally, chunk: Objects, rows: Int[Array, "m"], _: None) -> tuple[Tally, None]:
        claims, claimant, closest = tally
        pairs, inside = match_all(predictions, chunk, rows, small_objects)
        claimed = jax.vmap(best_positions)(jnp.where(inside, pairs.alignment, 0))
        claimant = jax.tree.map(lambda total, values: total + select(claimed, values), claimant, pairs)
        is_closest = pairs.row == rows[0] + pairs.overlap.argmax(0)[None]
        rival = jax.tree.map(lambda values: select(is_closest, values), pairs)
        return Tally(claims + claimed.sum(0), claimant, either(rival.overlap > closest.overlap, rival, closest)), None

    zeros = jnp.zeros(len(predictions.points))
    nobody = Match(zeros.astype(int), zeros, zeros)
    claims, claimant, closest = over_chunks(add_claims, Tally(nobody.row, nobody, nobody), objects, CHUNK, in_use)[0]
    owner = either(claims > 1, closest, claimant)
    return owner._replace(row=jnp.where(claims > 0, owner.row, -1))


def match_all(
    predictions: Predictions, objects: Objects, rows: Int[Array, "m"], small_objects: bool
) -> tuple[Match, Bool[Array, "m p"]]:
    """Every object with every position, and whether the position is inside the object."""
    reach = objects.boxes
    if small_objects:
        widened = from_centres(centres(reach), jnp.maximum(sides(reach), SMALL_SIDE))
        reach = jnp.where(jnp.tile(sides(reach) < SMALL_SIDE, (1, 2)), widened, reach)
    x1, y1, x2, y2 = reach.T[:, :, None]
    x, y = predictions.points.T[:, None]
    inside = (x1 < x) & (x < x2) & (y1 < y) & (y < y2)

    eligible = objects.valid[:, None] & inside if small_objects else objects.valid[:, None]
    overlap = jnp.where(eligible, jnp.maximum(ciou(predictions.boxes[None], objects.boxes[:, None]), 0), 0)
    # A product picks the columns exactly, where a gather would have all the logits transposed first.
    picked = jax.nn.one_hot(objects.labels, predictions.class_logits.shape[1], dtype=predictions.class_logits.dtype)
    scores = jax.nn.sigmoid(jnp.matmul(picked, predictions.class_logits.T, precision="highest").astype(jnp.float32))
    return Match(jnp.broadcast_to(rows[:, None], overlap.shape), overlap, jnp.sqrt(scores) * overlap**6), inside


def best_positions(values: Float[Array, "p"]) -> Bool[Array, "p"]:
    """Where the ten largest values are, leaving out zeros."""
    best, runs, places = top_entries(jnp.pad(values, (0, -len(values) % RUN)).reshape(-1, RUN), CLAIMS)
    return (jnp.where(best > 0, runs * RUN + places, -1)[:, None] == jnp.arange(len(values))[None]).any(0)


def select(chosen: Bool[Array, "m p"], values: Shaped[Array, "m #p"]) -> Shaped[Array, "p"]:
    """For each position, the value of the one object chosen for it, or 0."""
    return jnp.where(chosen, values, 0).sum(0)


def either(condition: Bool[Array, "p"], if_true: Match, if_false: Match) -> Match:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
