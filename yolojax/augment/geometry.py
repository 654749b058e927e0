"""Mosaic, crop, zoom, shift and flip, composed into one axis-aligned map for each tile. Pairs are (x, y)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from yolojax.augment.recipe import AugmentSettings
from yolojax.boxes import area, sides

DRAWS = 14  # uniform numbers that one placement takes


class Placement(NamedTuple):
    """A point p of tile t lands at p · scale + offset[t], if it lies in visible[t]."""

    scale: Float[Array, "2"]  # negative when flipped
    offset: Float[Array, "t 2"]
    visible: Float[Array, "t 4"]  # in the tile's pixels; has no area for an unused tile


def place(
    frames: Float[Array, "t 4"],
    size: Float[Array, "2"],
    u: Float[Array, "14"],
    mosaic_open: Bool[Array, ""],
    settings: AugmentSettings,
) -> Placement:
    """Lay the tiles on a canvas of twice `size` with its centre at 0, then view that canvas. Tile 0 is the sample."""
    corners, used = _mosaic(frames, size, u[:5], mosaic_open, settings)
    shift = corners - frames[:, :2]
    low = jnp.maximum(frames[:, :2], -size[None] - shift)
    high = jnp.where(used[:, None], jnp.minimum(frames[:, 2:], size[None] - shift), low)
    scale, centre = _view(size, u[5:], settings)
    return Placement(scale, shift * scale[None] + centre[None], jnp.concatenate([low, jnp.maximum(low, high)], 1))


def _mosaic(
    frames: Float[Array, "t 4"],
    size: Float[Array, "2"],
    u: Float[Array, "5"],
    mosaic_open: Bool[Array, ""],
    settings: AugmentSettings,
) -> tuple[Float[Array, "t 2"], Bool[Array, "t"]]:
    """Each tile's top-left corner on the canvas, and whether it is used."""
    tile, extents = jnp.arange(len(frames)), sides(frames)
    corners, count = frames[:, :2] - size[None] / 2, jnp.array(1)
    if len(extents) >= 4:
        mosaic = mosaic_open & (u[0] < settings.mosaic)
        quadrant = (tile + (u[1] * 4).astype(int)) % 4
        meeting = (u[2:4] - 0.5) * size
        four = meeting[None] - extents * jnp.stack([quadrant % 2, quadrant // 2], 1)
        corners, count = jnp.where(mosaic, four, corners), jnp.where(mosaic, 4, count)
    if len(extents) == 9:
        nine = mosaic & (u[4] < settings.nine_share)
        corners = jnp.where(nine, _ring(extents) - (u[2:4] * size)[None], corners)
        count = jnp.where(nine, 9, count)
    return corners, tile < count


def _ring(extents: Float[Array, "9 2"]) -> Float[Array, "9 2"]:
    """The first tile at the origin and eight packed round it, clockwise from the top."""
    w, h = extents.T
    x = [0, 0, w[1], w[0], w[0], w[0] - w[5], w[0] - w[5] - w[6], -w[7], -w[8]]
    y = [0, -h[1], -h[2], 0, h[3], h[0], h[0], h[0] - h[7], h[0] - h[7] - h[8]]
    return jnp.array([x, y]).T


def _view(size: Float[Array, "2"], u: Float[Array, "9"], settings: AugmentSettings) -> tuple[Array, Array]:
    """The canvas's scale in the output, and where its centre lands."""
    signed = 2 * u - 1
    low, high = settings.jitter * signed[:2] - 0.5, settings.jitter * signed[2:4] + 0.5  # Darknet's four crop edges
    scale = (settings.zoom[0] + u[4] * (settings.zoom[1] - settings.zoom[0])) / (high - low)
    from_middle = settings.translate * signed[5:7] - (low + high) / 2 * scale
    mirror = jnp.where(u[7:9] < jnp.array([settings.flip, settings.vertical_flip]), -1, 1)
    return scale * mirror, (0.5 + from_middle * mirror) * size


def move_boxes(
    boxes: Float[Array, "t m 4"], placement: Placement, size: Float[Array, "2"], settings: AugmentSettings
) -> tuple[Float[Array, "t m 4"], Bool[Array, "t m"]]:
    """The boxes in the output, clipped to it, and whether enough of each is left to learn from."""
    visible = placement.visible[:, None, None]
    corners = jnp.clip(boxes.reshape(*boxes.shape[:2], 2, 2), visible[..., :2], visible[..., 2:])
    corners = corners * placement.scale[None, None, None] + placement.offset[:, None, None]
    moved = jnp.concatenate([corners.min(2), corners.max(2)], -1)
    clipped = jnp.clip(moved, 0, jnp.tile(size, 2)[None, None])
    short, long = sides(clipped).min(-1), sides(clipped).max(-1)
    large = (short > settings.least_side) & (area(clipped) > settings.least_visible * area(moved))
    return clipped, large & (long < settings.most_aspect * short)
