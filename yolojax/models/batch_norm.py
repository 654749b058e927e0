"""Training-mode batch norm and its activation, with a gradient that keeps one map and reads it twice."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.models.ops import Map

Activation = Callable[[Array], Array]
Channels = Float[Array, "_c"]


def affine(x: Map, gain: Channels, shift: Channels) -> Map:
    """In float32, whatever the dtype of `x`."""
    return x * gain[None, None, None] + shift[None, None, None]


def _channel_mean(x: Map) -> Channels:
    return x.mean((0, 1, 2))


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def normalise(
    x: Map, scale: Channels, bias: Channels, epsilon: float, activation: Activation
) -> tuple[Map, Channels, Channels]:
    """The result, and the batch's mean and unbiased variance, which pass no gradient."""
    return _forward(x, scale, bias, epsilon, activation)[0]


def _forward(x: Map, scale: Channels, bias: Channels, epsilon: float, activation: Activation) -> tuple[tuple, tuple]:
    wide = x.astype(jnp.float32)
    mean = _channel_mean(wide)
    variance = jnp.maximum(_channel_mean(wide * wide) - mean * mean, 0)
    inverse_deviation = jax.lax.rsqrt(variance + epsilon)
    gain = scale * inverse_deviation
    shift = bias - gain * mean
    y = activation(affine(x, gain, shift)).astype(x.dtype)
    count = x.size // x.shape[-1]
    return (y, mean, variance * (count / max(count - 1, 1))), (x, mean, inverse_deviation, gain, shift)


def _backward(
    epsilon: float, activation: Activation, saved: tuple, cotangents: tuple
) -> tuple[Map, Channels, Channels]:
    x, mean, inverse_deviation, gain, shift = saved
    (dz,) = jax.vjp(activation, affine(x, gain, shift))[1](cotangents[0].astype(jnp.float32))
    unit = affine(x, inverse_deviation, -mean * inverse_deviation)
    d_bias, d_scale = _channel_mean(dz), _channel_mean(dz * unit)
    dx = (dz - affine(unit, d_scale, d_bias)) * gain[None, None, None]
    count = x.size // x.shape[-1]
    return dx.astype(x.dtype), d_scale * count, d_bias * count


normalise.defvjp(_forward, _backward)
