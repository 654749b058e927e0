"""SimOTA (arXiv 2107.08430), as in YOLOv7: each object takes the candidates that predict it best, and takes more of
them the better they overlap it.

Any object may take any candidate, so every pair has a cost. The matrix is visited a tile at a time.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from yolojax.assign.chunks import over_chunks, rows_in_use
from yolojax.assign.slots import FIRST_CLASS, OBJECTNESS, Grid, Pairs, packed
from yolojax.boxes import iou
from yolojax.objects import Objects
from yolojax.ranking import Ranking, top_k

TILE_OBJECTS, TILE_CANDIDATES = 64, 1024
OVERLAP_WEIGHT = 3


def simota(logits: Float[Array, "n s d"], candidates: Pairs, objects: Objects, grid: Grid, pool: int = 10) -> Pairs:
    """The matches of each image of a batch, in the candidates' order. No gradient passes.

    A pair costs its class cross-entropy − 3·log(IoU). An object picks its cheapest candidates, as many as the sum of
    its `pool` best IoUs.

    Args:
        logits: A row for each slot, from `slots.by_slot`.
        candidates: From `slots.propose`, for each image.
        objects: In pixels.
        grid: The slots' places.
        pool: The most that an object can pick.
    """
    in_use = rows_in_use(objects.valid), rows_in_use(candidates.valid)

    def match(logits: Float[Array, "s d"], candidates: Pairs, objects: Objects) -> Pairs:
        return settle(*compare(logits, candidates, objects, grid, pool, in_use), candidates, grid)

    return jax.vmap(match)(jax.lax.stop_gradient(logits), candidates, objects)


def class_costs(logits: Float[Array, "e d"]) -> Float[Array, "c e"]:
    """For each class, the cross-entropy of q = √(objectness · class scores) if that class is the true one."""
    log_q = (jax.nn.log_sigmoid(logits[:, FIRST_CLASS:]) + jax.nn.log_sigmoid(logits[:, OBJECTNESS, None])) / 2
    log_not_q = jnp.log(-jnp.expm1(jnp.minimum(log_q, -1e-7)))
    return (log_not_q - log_q - log_not_q.sum(axis=1, keepdims=True)).T


def compare(
    logits: Float[Array, "s d"], candidates: Pairs, objects: Objects, grid: Grid, pool: int, in_use: tuple[Array, Array]
) -> tuple[Ranking, Int[Array, "e"]]:
    """Each object's `pool` best candidates, by overlap and by negated cost; and each candidate's cheapest object."""

    def visit_candidates(rankings: Ranking, tile: Pairs, columns: Array, owners: Array) -> tuple[Ranking, Array]:
        rows, places = jnp.take(logits, tile.slots, axis=0, mode="clip").astype(jnp.float32), grid.places(tile.slots)
        boxes, by_class = places.to_pixels(places.predicted(rows)), class_costs(rows)

        def visit_objects(cheapest: tuple, truth: Objects, numbers: Array, ranking: Ranking) -> tuple[tuple, Ranking]:
            both_real = truth.valid[:, None] & tile.valid[None]
            overlaps = jnp.where(both_real, iou(truth.boxes[:, None], boxes[None]), 0)
            costs = jnp.where(both_real, by_class[truth.labels] - OVERLAP_WEIGHT * jnp.log(overlaps + 1e-8), jnp.inf)
            (cost, owner), lowest = cheapest, costs.min(axis=0)
            cheapest = jnp.minimum(lowest, cost), jnp.where(lowest < cost, numbers[0] + costs.argmin(axis=0), owner)
            return cheapest, extended(ranking, jnp.stack([overlaps, -costs], axis=1), columns[0])

        nobody = jnp.full(owners.shape, jnp.inf, jnp.float32), owners
        (_, owners), rankings = over_chunks(visit_objects, nobody, objects, TILE_OBJECTS, in_use[0], rankings)
        return rankings, owners

    shape = (len(objects.valid), 2, pool)
    unranked = Ranking(jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, int))
    owners = jnp.zeros_like(candidates.slots)
    return over_chunks(visit_candidates, unranked, candidates, TILE_CANDIDATES, in_use[1], owners)


def extended(ranking: Ranking, piece: Float[Array, "*rows e"], start: Int[Array, ""]) -> Ranking:
    """The ranking after also seeing `piece`, whose first column has index `start`."""
    k = ranking.values.shape[-1]
    values, at = top_k(jnp.concatenate([ranking.values, piece], axis=-1), k)
    earlier = jnp.take_along_axis(ranking.indices, at, axis=-1, mode="clip")
    return Ranking(values, jnp.where(at < k, earlier, start + at - k))


def settle(rankings: Ranking, cheapest: Int[Array, "e"], candidates: Pairs, grid: Grid) -> Pairs:
    """Objects pick. A candidate picked twice goes to the object it costs least, whether that one picked it or not."""
    overlaps, merits, favourites = rankings.values[:, 0], rankings.values[:, 1], rankings.indices[:, 1]
    picker, rank = jnp.indices(favourites.shape)
    quota = jnp.maximum(jnp.floor(overlaps.sum(axis=1, keepdims=True)), 1)
    picks = jnp.where((rank < quota) & jnp.isfinite(merits), favourites, len(cheapest))
    times_picked = jnp.zeros_like(cheapest).at[picks].add(1, mode="drop")
    only_picker = jnp.zeros_like(cheapest).at[picks].max(picker, mode="drop")
    owners = jnp.where(times_picked > 1, cheapest, only_picker)
    return packed(candidates.slots, owners, times_picked > 0, picks.size, grid)
