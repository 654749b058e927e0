"""Scaling hue, saturation and value."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.config import Augment

DRAWS = 3


def draw_gains(u: Float[Array, "3"], settings: Augment) -> Float[Array, "3"]:
    """1 ± the setting; or with `reciprocal_hsv`, up to 1 + the setting, and its inverse as often."""
    change = (2 * u - 1) * jnp.array(settings.hsv)
    return jnp.where(settings.reciprocal_hsv & (change < 0), 1 / (1 + jnp.abs(change)), 1 + change)


def scale_hsv(image: Float[Array, "h w 3"], gains: Float[Array, "3"]) -> Float[Array, "h w 3"]:
    """RGB in 0..255. Hue wraps; saturation and value stop at their limits."""
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    rise = jnp.where(value == red, green - blue, jnp.where(value == green, blue - red, red - green))
    start = jnp.where(value == red, 0.0, jnp.where(value == green, 2.0, 4.0))
    hue = _wrapped(start + rise / jnp.maximum(chroma, 1e-6)) * gains[0]  # in sixths of a turn
    saturation = jnp.minimum(chroma / jnp.maximum(value, 1e-6) * gains[1], 1)
    value = jnp.minimum(value * gains[2], 255)
    sector = _wrapped(hue[..., None] + jnp.array([[[5.0, 3.0, 1.0]]]))
    return value[..., None] * (1 - saturation[..., None] * jnp.clip(jnp.minimum(sector, 4 - sector), 0, 1))


def _wrapped(sixths: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return sixths - 6 * jnp.floor(sixths / 6)  # `%` is a slow library call on the CPU
