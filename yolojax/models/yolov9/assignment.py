"""Task-aligned assignment: which object each position of an image should learn, and how firmly.

1. A pair of an object and a position has an *overlap* u, the CIoU of their boxes or 0, and an *alignment*
   t = √(the position's score for the object's class) · u⁶.
2. Each object claims the ten best aligned positions inside it.
3. A position with one claim goes to the claimant. One with several goes to the object that overlaps it most, of all
   objects, claimant or not.
4. An owned position's target score is its alignment, scaled so that its owner's best equals its owner's best overlap.

Objects are visited a chunk at a time, and only as far as there are real ones, so padding costs neither time nor
memory. Values pass between objects and positions by masked sums, as TPUs gather and scatter slowly.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from yolojax.boxes import centres, from_centres, sides
from yolojax.models.ciou import ciou
from yolojax.objects import Objects

CLAIMS = 10
CHUNK = 32  # objects
RUN = 21  # positions; there are 16 + 4 + 1 for every 32×32 pixels, so runs always come out even
SMALL_SIDE = 16  # pixels

State = TypeVar("State")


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


def assign(predictions: Predictions, objects: Objects, rows_in_use: Int[Array, ""], small_objects: bool) -> Targets:
    """No row from `rows_in_use` on may be real. Under `vmap`, give one number for the batch: the loops then stay plain.

    With `small_objects`, as in Ultralytics, positions near a small object count as inside it, and no object gets a
    position that is not inside it.
    """
    objects = in_whole_chunks(objects)
    match = find_owners(predictions, objects, rows_in_use, small_objects)

    def add_targets(targets: Targets, chunk: Objects, rows: Int[Array, "m"]) -> Targets:
        owns = rows[:, None] == match.row[None]
        best_overlap = jnp.where(owns, match.overlap[None], 0).max(1)
        best_alignment = jnp.where(owns, match.alignment[None], 0).max(1)
        scale = best_overlap / (best_alignment + 1e-9)  # early in training, alignments can be as small as this
        return targets._replace(
            score=targets.score + match.alignment * select(owns, scale[:, None]),
            label=targets.label + select(owns, chunk.labels[:, None]),
            box=targets.box + jnp.stack([select(owns, edge[:, None]) for edge in chunk.boxes.T], axis=-1),
        )

    zeros = jnp.zeros_like(match.overlap)
    background = Targets(match.row, zeros, jnp.zeros_like(match.row), jnp.zeros_like(predictions.boxes))
    return over_chunks(add_targets, background, objects, rows_in_use)


def find_owners(predictions: Predictions, objects: Objects, rows_in_use: Int[Array, ""], small_objects: bool) -> Match:
    """Each position's match with its owner. The background's row is -1."""

    def add_claims(tally: Tally, chunk: Objects, rows: Int[Array, "m"]) -> Tally:
        claims, claimant, closest = tally
        pairs, inside = match_all(predictions, chunk, rows, small_objects)
        claimed = jax.vmap(best_positions)(jnp.where(inside, pairs.alignment, 0))
        claimant = jax.tree.map(lambda total, values: total + select(claimed, values), claimant, pairs)
        is_closest = pairs.row == rows[0] + pairs.overlap.argmax(0)[None]
        rival = jax.tree.map(lambda values: select(is_closest, values), pairs)
        return Tally(claims + claimed.sum(0), claimant, either(rival.overlap > closest.overlap, rival, closest))

    zeros = jnp.zeros(len(predictions.points))
    nobody = Match(zeros.astype(int), zeros, zeros)
    claims, claimant, closest = over_chunks(add_claims, Tally(nobody.row, nobody, nobody), objects, rows_in_use)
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
    """Where the ten largest values are, leaving out zeros.

    They all lie in the ten runs of positions with the largest maxima, so two short rankings do for one long one.
    """
    runs = values.reshape(-1, RUN)
    _, best_runs = top_k(runs.max(1), min(CLAIMS, len(runs)))
    best, places = top_k(runs.at[best_runs].get(mode="promise_in_bounds").ravel(), CLAIMS)
    positions = jnp.where(best > 0, best_runs[places // RUN] * RUN + places % RUN, -1)
    return (positions[:, None] == jnp.arange(len(values))[None]).any(0)


def top_k(values: Float[Array, "n"], k: int) -> tuple[Float[Array, "k"], Int[Array, "k"]]:
    """Exact. `jax.lax.top_k` would first copy the whole of a sharded batch to every device."""
    best, places = jax.lax.approx_max_k(values, k, recall_target=1.0)
    return best, places


def select(chosen: Bool[Array, "m p"], values: Shaped[Array, "m #p"]) -> Shaped[Array, "p"]:
    """For each position, the value of the one object chosen for it, or 0."""
    return jnp.where(chosen, values, 0).sum(0)


def either(condition: Bool[Array, "p"], if_true: Match, if_false: Match) -> Match:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def in_whole_chunks(objects: Objects) -> Objects:
    """Split the rows into equal chunks along a new first axis, with zeros for padding."""
    chunks = max(-(-len(objects.valid) // CHUNK), 1)
    size = max(-(-len(objects.valid) // chunks), 1)

    def split(array: Array) -> Array:
        padding = [(0, chunks * size - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(chunks, size, *array.shape[1:])

    return jax.tree.map(split, objects._replace(boxes=jnp.where(objects.valid[:, None], objects.boxes, 0)))


def over_chunks(
    step: Callable[[State, Objects, Array], State], state: State, chunks: Objects, rows_in_use: Int[Array, ""]
) -> State:
    """Pass `state` through `step`, with each chunk that is in use and its row numbers."""
    size = chunks.valid.shape[1]

    def visit(index: Array, state: State) -> State:
        return step(state, jax.tree.map(lambda array: array[index], chunks), index * size + jnp.arange(size))

    return jax.lax.fori_loop(0, -(-rows_in_use // size), visit, state)
