"""The array operations that networks are made of. Maps are NHWC, kernels HWIO."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Map = Float[Array, "_n _h _w _c"]


def convolve(x: Map, kernel: Float[Array, "k k i o"], stride: int = 1, groups: int = 1) -> Map:
    """Padded by k // 2 on all four sides, which is not XLA's SAME at stride 2."""
    padding = [(kernel.shape[0] // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride, stride), padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=groups,
    )  # fmt: skip


def max_pool(x: Map, size: int = 2, stride: int = 2) -> Map:
    """Odd windows are padded by size // 2 with -inf; even ones are not padded."""
    pad = (size // 2,) * 2 if size % 2 else (0, 0)
    return jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), ((0, 0), pad, pad, (0, 0))
    )


def upsample(x: Map, factor: int = 2) -> Map:
    """Nearest neighbour, as a broadcast: `jax.image.resize` would be a gather."""
    n, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (n, h, factor, w, factor, c)).reshape(n, h * factor, w * factor, c)


def concat(maps: list[Map]) -> Map:
    return jnp.concatenate(maps, axis=-1)


def silu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jax.nn.silu(x)


def leaky(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.maximum(x, 0.1 * x)


def relu(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.maximum(x, 0)


def linear(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return x
