"""The array operations that networks are made of."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.base import devices
from yolojax.nn import cpu_convolution
from yolojax.nn.maps import Map, plain_convolution


def convolve(x: Map, kernel: Float[Array, "k k i o"], stride: int = 1, groups: int = 1) -> Map:
    """Padded by k // 2 on all four sides, which is not XLA's SAME at stride 2."""
    kernel = block_diagonal(kernel, groups).astype(x.dtype)
    if devices.platform() == "cpu":
        return cpu_convolution.convolve(x, kernel, stride)
    return plain_convolution(x, kernel, (stride, stride), ((kernel.shape[0] // 2,) * 2,) * 2)


def block_diagonal(kernel: Float[Array, "k k i o"], groups: int) -> Float[Array, "k k _all o"]:
    """A grouped kernel as a dense one. Groups here are narrow, and their backward pass is slower than this."""
    if groups == 1:
        return kernel
    inputs, outputs = kernel.shape[2:]
    same_group = jnp.arange(inputs * groups)[:, None] // inputs == jnp.arange(outputs)[None] // (outputs // groups)
    return jnp.tile(kernel, (1, 1, groups, 1)) * same_group[None, None]


@jax.custom_jvp
def add_bias(x: Float[Array, "..."], bias: Float[Array | np.ndarray, "..."]) -> Float[Array, "..."]:
    """To the last axes, in the dtype of `x`."""
    return x + jax.lax.broadcast_to_rank(bias.astype(x.dtype), x.ndim)


# Narrowed after it is spread, so that its gradient is summed in float32. A GPU would sum it in bfloat16.
add_bias.defjvps(lambda dx, y, x, bias: dx, lambda db, y, x, bias: jnp.broadcast_to(db, y.shape).astype(y.dtype))


def upsample(x: Map, factor: int = 2) -> Map:
    """Nearest neighbour, as a broadcast: `jax.image.resize` would be a gather."""
    n, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (n, h, factor, w, factor, c)).reshape(n, h * factor, w * factor, c)


def concat(maps: list[Map]) -> Map:
    return jnp.concatenate(maps, axis=-1)


@jax.custom_jvp
def silu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return x * jax.lax.logistic(x)


@silu.defjvp
def _silu_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """By the sigmoid of -x, so that XLA computes it again and does not keep the forward pass's for every map.

    Not by tanh, which XLA thinks so dear on a GPU that it stores this slope too.
    """
    (x,), (dx,) = primals, tangents
    rest = jax.lax.logistic(-x)
    return silu(x), dx * ((1 - rest) * (1 + x * rest))


@jax.custom_jvp
def leaky(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(x > 0, x, 0.1 * x)


leaky.defjvps(lambda dx, y, x: jnp.where(y > 0, dx, 0.1 * dx))  # by the output, which the next layer keeps anyway


@jax.custom_jvp
def softplus(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jax.nn.softplus(x)


softplus.defjvps(lambda dx, y, x: dx * jax.lax.logistic(x))  # by the input, so that the output need not be kept


def relu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jax.nn.relu(x)


def linear(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return x
