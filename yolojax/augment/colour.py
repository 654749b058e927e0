"""Scaling hue, saturation and value."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.augment.recipe import AugmentSettings

DRAWS = 3


def draw_gains(u: Float[Array, "3"], settings: AugmentSettings) -> Float[Array, "3"]:
    """1 ± the setting; or with `reciprocal_hsv`, up to 1 + the setting, and its inverse as often."""
    change = (2 * u - 1) * jnp.array(settings.hsv)
    return jnp.where(settings.reciprocal_hsv & (change < 0), 1 / (1 + jnp.abs(change)), 1 + change)


def scale_hsv(image: Float[Array, "h w 3"], gains: Float[Array, "3"]) -> Float[Array, "h w 3"]:
    """Multiply the hue, saturation and value of RGB in 0..255 by `gains`. Hue wraps, and the others saturate."""
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    rise = jnp.where(value == red, green - blue, jnp.where(value == green, blue - red, red - green))
    start = jnp.where(value == red, 0.0, jnp.where(value == green, 2.0, 4.0))
    hue = _wrapped(start + rise / jnp.maximum(chroma, 1e-6)) * gains[0]  # in sixths of a turn
    sector = _wrapped(hue[..., None] + jnp.array([[[5.0, 3.0, 1.0]]]))
    dip = jnp.minimum(chroma * gains[1], value)[..., None] * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1)
    value = value[..., None]
    # Ending on a division keeps XLA from computing all this again inside each of the first layer's gradients.
    return (value - dip) / jnp.maximum(value / 255, 1 / jnp.maximum(gains[2], 1e-6))


def _wrapped(sixths: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return sixths - 6 * jnp.floor(sixths / 6)  # `%` is a slow library call on the CPU
