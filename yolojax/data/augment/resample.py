"""Drawing placed tiles, bilinearly, straight into the output: the mosaic's canvas never exists."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8

from yolojax.data.augment.geometry import Placement
from yolojax.data.fitting import GREY

Lane = UInt8[Array, "depth h w 3"]


def _sources(placement: Placement, axis: int, length: int) -> tuple[Float[Array, "t n"], Bool[Array, "t n"]]:
    """Along one axis, for each tile and output pixel: the pixel index to read, and whether the tile covers it."""
    point = (jnp.arange(length)[None] + 0.5 - placement.offset[:, axis, None]) / placement.scale[axis]
    low, high = placement.visible[:, axis, None], placement.visible[:, axis + 2, None]
    return jnp.clip(point - 0.5, low, high - 1).clip(0, length - 1), (point >= low) & (point < high)


def by_gather(lane: Lane, chosen: Int[Array, "t"], placement: Placement) -> Float[Array, "h w 3"]:
    """Four reads for each output pixel. For CPUs and GPUs."""
    _, height, width, _ = lane.shape
    (xs, in_x), (ys, in_y) = _sources(placement, 0, width), _sources(placement, 1, height)
    ys += (chosen * height)[:, None]  # the lane as one tall image
    x = y = jnp.full((height, width), -1.0)
    for tile in range(len(chosen)):
        covered = in_y[tile, :, None] & in_x[tile, None]
        x, y = jnp.where(covered, xs[tile, None], x), jnp.where(covered, ys[tile, :, None], y)
    pixels = lane.reshape(-1, 3)
    first = y.astype(int) * width + x.astype(int)

    def tap(down: int, right: int) -> Float[Array, "h w 3"]:
        return jnp.take(pixels, first + down * width + right, axis=0, mode="clip").astype(jnp.float32)

    across, along = (x - jnp.floor(x))[..., None], (y - jnp.floor(y))[..., None]
    upper, lower = (tap(row, 0) * (1 - across) + tap(row, 1) * across for row in (0, 1))
    return jnp.where(x[..., None] < 0, GREY, upper * (1 - along) + lower * along)


def by_products(lane: Lane, chosen: Int[Array, "t"], placement: Placement) -> Float[Array, "h w 3"]:
    """Two matrix products for each tile. For TPUs, where gathers are slow."""

    def weights(axis: int, length: int) -> Float[Array, "t _out _in"]:
        source, covered = _sources(placement, axis, length)
        return jax.nn.relu(1 - jnp.abs(source[..., None] - jnp.arange(length)[None, None])) * covered[..., None]

    tiles = lane[chosen].astype(jnp.float32) - GREY
    return GREY + jnp.einsum("tyi,tijc,txj->yxc", weights(1, lane.shape[1]), tiles, weights(0, lane.shape[2]))
