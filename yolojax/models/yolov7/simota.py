"""SimOTA: each object takes the candidates that predict it best, and takes more of them the better they overlap it.

Any object may take any candidate, so every pair has a cost. The matrix is visited a tile at a time, and only as far
as the batch has real objects and candidates: memory is one tile's, and padding costs no time.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import iou
from yolojax.models.yolov7.candidates import Pairs, packed
from yolojax.models.yolov7.grid import FIRST_CLASS, OBJECTNESS, Grid
from yolojax.models.yolov7.ranking import Ranking, extended
from yolojax.objects import Objects

TILE_OBJECTS, TILE_CANDIDATES = 64, 1024
OVERLAP_WEIGHT = 3


class Cheapest(NamedTuple):
    """For each candidate, the object that it costs least: the first of them on a tie."""

    cost: Float[Array, "e"]
    owner: Int[Array, "e"]


def undercut(cheapest: Cheapest, costs: Float[Array, "g e"], start: Int[Array, ""]) -> Cheapest:
    """The cheapest after also seeing `costs`, whose first row is object `start`."""
    lowest = costs.min(axis=0)
    owner = jnp.where(lowest < cheapest.cost, start + costs.argmin(axis=0), cheapest.owner)
    return Cheapest(jnp.minimum(lowest, cheapest.cost), owner)


def simota(logits: Float[Array, "n s d"], candidates: Pairs, objects: Objects, grid: Grid, pool: int) -> Pairs:
    """The matches of each image of a batch, in the candidates' order. An object picks at most `pool`."""
    # One trip count for the batch: with one an image, vmap would copy the loops' whole state at every turn.
    tiles = tiles_in_use(objects.valid, TILE_OBJECTS), tiles_in_use(candidates.valid, TILE_CANDIDATES)

    def match(logits: Float[Array, "s d"], candidates: Pairs, objects: Objects) -> Pairs:
        return settle(*compare(logits, candidates, objects, grid, pool, tiles), candidates, grid)

    return jax.vmap(match)(jax.lax.stop_gradient(logits), candidates, objects)


def tiles_in_use(valid: Bool[Array, "n m"], length: int) -> Int[Array, ""]:
    return -(-valid.sum(axis=1).max() // length)


def in_tiles(arrays: Any, length: int) -> Any:
    """Split the first axis of each array into tiles of at most `length`, padding with zeros."""

    def split(array: Array) -> Array:
        rows, *rest = array.shape
        tile = min(length, rows)
        return jnp.pad(array, [(0, -rows % tile)] + [(0, 0)] * len(rest)).reshape(-1, tile, *rest)

    return jax.tree.map(split, arrays)


def tile_of(arrays: Any, index: Int[Array, ""]) -> Any:
    return jax.tree.map(lambda array: array[index], arrays)


def class_costs(logits: Float[Array, "e d"]) -> Float[Array, "c e"]:
    """For each class, the cross-entropy of q = √(objectness · class scores) if that class is the true one."""
    log_q = (jax.nn.log_sigmoid(logits[:, FIRST_CLASS:]) + jax.nn.log_sigmoid(logits[:, OBJECTNESS, None])) / 2
    log_not_q = jnp.log(-jnp.expm1(jnp.minimum(log_q, -1e-7)))
    return (log_not_q - log_q - log_not_q.sum(axis=1, keepdims=True)).T


def compare(
    logits: Float[Array, "s d"],
    candidates: Pairs,
    objects: Objects,
    grid: Grid,
    pool: int,
    tiles: tuple[Int[Array, ""], Int[Array, ""]],
) -> tuple[Ranking, Int[Array, "e"]]:
    """Each object's `pool` best candidates, by overlap and by negated cost; and each candidate's cheapest object."""
    object_tiles, candidate_tiles = in_tiles(objects, TILE_OBJECTS), in_tiles(candidates, TILE_CANDIDATES)

    def visit_candidates(column: Int[Array, ""], state: tuple[Ranking, Array]) -> tuple[Ranking, Array]:
        slots, _, real = tile_of(candidate_tiles, column)
        rows, places = jnp.take(logits, slots, axis=0, mode="clip").astype(jnp.float32), grid.places(slots)
        boxes, by_class = places.to_pixels(places.predicted(rows)), class_costs(rows)

        def visit_objects(row: Int[Array, ""], state: tuple[Ranking, Cheapest]) -> tuple[Ranking, Cheapest]:
            (rankings, cheapest), truth = state, tile_of(object_tiles, row)
            both_real = truth.valid[:, None] & real[None]
            overlaps = jnp.where(both_real, iou(truth.boxes[:, None], boxes[None]), 0)
            costs = jnp.where(both_real, by_class[truth.labels] - OVERLAP_WEIGHT * jnp.log(overlaps + 1e-8), jnp.inf)
            ranking = extended(tile_of(rankings, row), jnp.stack([overlaps, -costs], axis=1), column * len(slots))
            rankings = jax.tree.map(lambda whole, tile: whole.at[row].set(tile), rankings, ranking)
            return rankings, undercut(cheapest, costs, row * len(costs))

        rankings, owners = state
        nobody = Cheapest(jnp.full(slots.shape, jnp.inf, jnp.float32), jnp.zeros_like(slots))
        rankings, cheapest = jax.lax.fori_loop(0, tiles[0], visit_objects, (rankings, nobody))
        return rankings, owners.at[column].set(cheapest.owner)

    shape = (*object_tiles.valid.shape, 2, pool)
    unranked = Ranking(jnp.full(shape, -jnp.inf, jnp.float32), jnp.zeros(shape, int))
    rankings, owners = jax.lax.fori_loop(
        0, tiles[1], visit_candidates, (unranked, jnp.zeros_like(candidate_tiles.slots))
    )
    rankings = jax.tree.map(lambda tiled: tiled.reshape(-1, 2, pool)[: len(objects.valid)], rankings)
    return rankings, owners.ravel()[: len(candidates.valid)]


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
