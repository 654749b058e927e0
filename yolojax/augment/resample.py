"""Drawing placed tiles, bilinearly, straight into the output: the mosaic's canvas never exists."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt8

from yolojax.augment.geometry import Placement
from yolojax.data.letterbox import GREY

Lane = UInt8[Array, "depth h w 3"]


def _sources(placement: Placement, axis: int, length: int) -> tuple[Float[Array, "t n"], Bool[Array, "t n"]]:
    """Along one axis, for each tile and output pixel: the pixel index to read, and whether the tile covers it."""
    point = (jnp.arange(length)[None] + 0.5 - placement.offset[:, axis, None]) / placement.scale[axis]
    low, high = placement.visible[:, axis, None], placement.visible[:, axis + 2, None]
    tables = jnp.clip(point - 0.5, low, high - 1).clip(0, length - 1), (point >= low) & (point < high)
    return jax.lax.optimization_barrier(tables)  # or XLA would work them out again for each pixel


def by_gather(lane: Lane, chosen: Int[Array, "t"], placement: Placement) -> Float[Array, "h w 3"]:
    """Four reads for each output pixel. For CPUs and GPUs."""
    _, height, width, _ = lane.shape
    (xs, in_x), (ys, in_y) = _sources(placement, 0, width), _sources(placement, 1, height)
    ys += (chosen * height)[:, None]  # the lane as one tall image
    x = y = jnp.full((height, width), -1.0)
    for tile in range(len(chosen)):
        covered = in_y[tile, :, None] & in_x[tile, None]
        x, y = jnp.where(covered, xs[tile, None], x), jnp.where(covered, ys[tile, :, None], y)
    rows = lane.reshape(-1, width * 3)
    top, left = jnp.clip(y.astype(int), 0, len(rows) - 2), jnp.clip(x.astype(int), 0, width - 2)

    def square_at(top: Array, left: Array) -> UInt8[Array, "2 6"]:
        return jax.lax.dynamic_slice(rows, (top, 3 * left), (2, 6), allow_negative_indices=False)

    squares = jax.vmap(jax.vmap(square_at))(top, left)
    across, along = (x - left)[..., None], (y - top)[..., None]
    upper, lower = (squares[:, :, row, :3] * (1 - across) + squares[:, :, row, 3:] * across for row in (0, 1))
    return jnp.where(x[..., None] < 0, GREY, upper * (1 - along) + lower * along)


def by_products(lane: Lane, chosen: Int[Array, "t"], placement: Placement) -> Float[Array, "h w 3"]:
    """Two matrix products for each tile. For TPUs, where gathers are slow."""

    def weights(axis: int, length: int) -> Float[Array, "t _out _in"]:
        source, covered = _sources(placement, axis, length)
        return jax.nn.relu(1 - jnp.abs(source[..., None] - jnp.arange(length)[None, None])) * covered[..., None]

    tiles = lane[chosen].astype(jnp.float32) - GREY
    return GREY + jnp.einsum("tyi,tijc,txj->yxc", weights(1, lane.shape[1]), tiles, weights(0, lane.shape[2]))
