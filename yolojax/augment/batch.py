"""From a window of tiles to one step's images and objects."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from yolojax.augment import colour, geometry, resample
from yolojax.augment.recipe import AugmentSettings
from yolojax.base import devices
from yolojax.data.tiles import Tile
from yolojax.objects import Objects

MOSAIC_DEPTH = 8  # a sample and the images that it may be joined with


class Batch(NamedTuple):
    images: Float[Array, "n h w 3"]  # RGB in 0..255
    objects: Objects
    overflow: Int[Array, ""]  # objects that found no slot


def window_depth(settings: AugmentSettings) -> int:
    return MOSAIC_DEPTH if settings.mosaic else 1


def tiles_joined(settings: AugmentSettings) -> int:
    return 1 if not settings.mosaic else 9 if settings.nine_share else 4


def object_slots(counts: Int[np.ndarray, "images"], settings: AugmentSettings) -> int:
    """Room for all but one in 10,000 samples even if the crop cut nothing, and always for the fullest image."""
    rng, draws = np.random.default_rng(0), 100_000
    joined = np.where(
        rng.random((2, draws)) < settings.nine_share, tiles_joined(settings), min(tiles_joined(settings), 4)
    )
    drawn = rng.choice(counts, (2, draws, tiles_joined(settings)))
    own, mixed_in = (drawn * (np.arange(drawn.shape[-1]) < joined[..., None])).sum(-1)
    needed = max(np.quantile(own + mixed_in * (rng.random(draws) < settings.mixup), 0.9999), counts.max(), 1)
    return int(-(-needed // 8) * 8)


def augment_batch(
    images: UInt8[Any, "n h w 3"], objects: Objects, key: PRNGKeyArray, settings: AugmentSettings
) -> tuple[Float[Array, "n h w 3"], Objects]:
    """Augment a batch as training does, with mosaic and mixup partners from the batch itself.

    Args:
        images: RGB in 0..255. The result is float32 in the same range.
        objects: In pixels. The result has enough rows for all that a mosaic can join.
        key: Decides every random choice.
        settings: Static under `jax.jit`.
    """
    (n, height, width, _), joined = images.shape, tiles_joined(settings)
    lanes = (np.arange(n)[:, None] + np.arange(joined)) % n
    tiles = Tile(images, np.tile(np.array([0, 0, width, height], np.float32), (n, 1)), objects)
    slots = objects.valid.shape[1] * joined * (2 if settings.mixup else 1)
    window = jax.tree.map(lambda part: jnp.asarray(part)[lanes], tiles)
    return augment(window, jnp.array(0), key, jnp.array(True), settings, slots)[:2]


def augment(
    window: Tile,
    step: Int[Array, ""],
    key: PRNGKeyArray,
    mosaic_open: Bool[Array, ""],
    settings: AugmentSettings,
    slots: int,
) -> Batch:
    lanes, depth, objects_each = window.objects.valid.shape
    tiles = tiles_joined(settings)
    # One draw for everything: each call of the generator is a large piece of code to compile.
    counts = np.array([geometry.DRAWS, colour.DRAWS, 1, depth - 1, tiles * objects_each])
    draws = jax.random.uniform(key, (lanes, counts.sum()))
    for_place, for_colour, for_mixup, for_partners, for_order = jnp.split(draws, counts.cumsum()[:-1], axis=1)

    def compose(lane: Tile, u: Array, partner_draws: Array) -> tuple[Array, Objects]:
        others = jnp.resize(1 + jnp.argsort(partner_draws), (tiles - 1,))
        chosen = (step + jnp.concatenate([jnp.zeros(1, int), others])) % depth
        return _compose(lane, chosen, u, mosaic_open, settings)

    images, objects = jax.vmap(compose)(window, for_place, for_partners)
    # Stored as bytes, as in the originals. Left to itself, XLA would store four times as many.
    images = jax.lax.optimization_barrier(jnp.round(images).astype(jnp.uint8)).astype(jnp.float32)
    if settings.mixup:
        mixed = mosaic_open & (for_mixup[:, 0] < settings.mixup)
        share = jax.random.beta(jax.random.fold_in(key, 1), settings.mixup_beta, settings.mixup_beta, (lanes,))
        images, objects = _mix(images, objects, mixed, share)
        for_order = jnp.tile(for_order, (1, 2))
    if any(settings.hsv):
        images = jax.vmap(lambda image, u: colour.scale_hsv(image, colour.draw_gains(u, settings)))(images, for_colour)
    kept = jax.vmap(lambda own, u: _compact(own, u, slots))(objects, for_order)
    return Batch(images, kept, objects.valid.sum() - kept.valid.sum())


def _compose(
    lane: Tile, chosen: Int[Array, "t"], u: Float[Array, "_u"], mosaic_open: Bool[Array, ""], settings: AugmentSettings
) -> tuple[Float[Array, "h w 3"], Objects]:
    pixels, frames, (boxes, labels, valid) = jax.tree.map(jnp.asarray, lane)
    size = jnp.array(pixels.shape[2:0:-1], jnp.float32)
    placement = geometry.place(frames[chosen], size, u, mosaic_open, settings)
    moved, learnable = geometry.move_boxes(boxes[chosen], placement, size, settings)
    draw = resample.by_products if devices.platform() == "tpu" else resample.by_gather
    objects = Objects(moved.reshape(-1, 4), labels[chosen].ravel(), (valid[chosen] & learnable).ravel())
    return draw(pixels, chosen, placement), objects


def _mix(
    images: Float[Array, "n h w 3"], objects: Objects, mixed: Bool[Array, "n"], share: Float[Array, "n"]
) -> tuple[Float[Array, "n h w 3"], Objects]:
    """Blend with the neighbouring lane's image, which is already drawn, so that mixup costs no resampling."""
    other_images, others = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), (images, objects))
    others = others._replace(valid=others.valid & mixed[:, None])
    blend = images + (other_images - images) * (share * mixed)[:, None, None, None]
    return blend, jax.tree.map(lambda own, other: jnp.concatenate([own, other], axis=1), objects, others)


def _compact(objects: Objects, u: Float[Array, "m"], slots: int) -> Objects:
    """Real objects first, shuffled, so that neither an overflow nor a shared cell always costs the same one."""
    order = jnp.argsort(jnp.where(objects.valid, u, 2))[:slots]
    return jax.tree.map(lambda x: x[order], objects)
