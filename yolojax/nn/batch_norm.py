"""Training-mode batch norm and its activation, with a gradient that keeps one map and reads it twice.

On a GPU these passes move more bytes than the convolutions do; `benchmarks/gpu_plan.py` counts them.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.base import devices
from yolojax.nn.ops import Map

Activation = Callable[[Array], Array]
Channels = Float[Array, "_c"]
PIXELS = (0, 1, 2)


def affine(x: Map, gain: Channels, shift: Channels) -> Map:
    """In float32, whatever the dtype of `x`."""
    return x * gain[None, None, None] + shift[None, None, None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def normalise(
    x: Map, scale: Channels, bias: Channels, epsilon: float, activation: Activation
) -> tuple[Map, Channels, Channels]:
    """The result, and the batch's mean and unbiased variance, which pass no gradient."""
    return _forward(x, scale, bias, epsilon, activation)[0]


def _forward(x: Map, scale: Channels, bias: Channels, epsilon: float, activation: Activation) -> tuple[tuple, tuple]:
    wide, count = x.astype(jnp.float32), x.size // x.shape[-1]
    mean = wide.mean(PIXELS)
    variance = jnp.maximum((wide * wide).mean(PIXELS) - mean * mean, 0)
    inverse_deviation = jax.lax.rsqrt(variance + epsilon)
    gain = scale * inverse_deviation
    shift = bias - gain * mean
    y = activation(affine(x, gain, shift)).astype(x.dtype)
    return (y, mean, variance * (count / max(count - 1, 1))), (x, mean, inverse_deviation, gain, shift)


def _backward(
    epsilon: float, activation: Activation, saved: tuple, cotangents: tuple
) -> tuple[Map, Channels, Channels]:
    x, mean, inverse_deviation, gain, shift = saved

    def before_activation(gain: Channels, shift: Channels) -> Map:
        return jax.vjp(activation, affine(x, gain, shift))[1](cotangents[0].astype(jnp.float32))[0]

    dz, unit = before_activation(gain, shift), affine(x, inverse_deviation, -mean * inverse_deviation)
    d_bias, d_scale = dz.sum(PIXELS), (dz * unit).sum(PIXELS)
    if devices.platform() == "gpu":  # computing dz again costs less than storing it, so hide that it is the same
        dz = before_activation(*jax.lax.optimization_barrier((gain, shift)))
    dx = (dz - affine(unit, d_scale, d_bias) / (x.size // x.shape[-1])) * gain[None, None, None]
    return dx.astype(x.dtype), d_scale, d_bias


normalise.defvjp(_forward, _backward)
