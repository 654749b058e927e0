"""The array operations that networks are made of. Maps are NHWC, kernels HWIO."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax import devices
from yolojax.models import cpu_convolution

Map = Float[Array, "_n _h _w _c"]


def convolve(x: Map, kernel: Float[Array, "k k i o"], stride: int = 1, groups: int = 1) -> Map:
    """Padded by k // 2 on all four sides, which is not XLA's SAME at stride 2."""
    kernel = block_diagonal(kernel, groups).astype(x.dtype)
    if devices.platform() == "cpu":
        return cpu_convolution.convolve(x, kernel, stride)
    return cpu_convolution.native(x, kernel, stride, (kernel.shape[0] // 2,) * 2)


def block_diagonal(kernel: Float[Array, "k k i o"], groups: int) -> Float[Array, "k k _all o"]:
    """A grouped kernel as a dense one. Groups here are narrow, and their backward pass is slower than this."""
    if groups == 1:
        return kernel
    inputs, outputs = kernel.shape[2:]
    same_group = jnp.arange(inputs * groups)[:, None] // inputs == jnp.arange(outputs)[None] // (outputs // groups)
    return jnp.tile(kernel, (1, 1, groups, 1)) * same_group[None, None]


def max_pool(x: Map, size: int = 2, stride: int = 2) -> Map:
    """Odd windows are padded by size // 2 with -inf; even ones are not padded."""
    n, h, w, c = x.shape
    if size == stride == 2:  # the gradient of a reshaped maximum is far cheaper than that of a window
        return x[:, : h // 2 * 2, : w // 2 * 2].reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))
    pad = (size // 2,) * 2 if size % 2 else (0, 0)
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, strides, ((0, 0), pad, pad, (0, 0)))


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
    """By tanh, so that XLA computes the sigmoid again and does not keep the forward pass's for every map."""
    (x,), (dx,) = primals, tangents
    sigmoid = 0.5 + 0.5 * jnp.tanh(0.5 * x)
    return silu(x), dx * (sigmoid * (1 + x * (1 - sigmoid)))


def leaky(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.where(x > 0, x, 0.1 * x)


def relu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jax.nn.relu(x)


def linear(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return x
