"""The array operations that networks are made of."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.nn.convolution import convolve  # noqa: F401 (it is public here)
from yolojax.nn.windows import Map, padding_for, taps


@jax.custom_jvp
def add_bias(x: Float[Array, "..."], bias: Float[Array | np.ndarray, "..."]) -> Float[Array, "..."]:
    """To the last axes, in the dtype of `x`."""
    return x + jax.lax.broadcast_to_rank(bias.astype(x.dtype), x.ndim)


# Narrowed after it is spread, so that its gradient is summed in float32. A GPU would sum it in bfloat16.
add_bias.defjvps(lambda dx, y, x, bias: dx, lambda db, y, x, bias: jnp.broadcast_to(db, y.shape).astype(y.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def max_pool(x: Map, size: int = 2, stride: int = 2) -> Map:
    """The largest value in each `size`×`size` window. Sides are padded as in `convolve`, but with -inf.

    So a window of 2 at stride 1 looks right and down, as in Darknet. Of equal values the first gets the gradient.
    """
    padding = (0, 0), *padding_for(x, (size, size), stride), (0, 0)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), padding)


@max_pool.defjvp
def _slope(size: int, stride: int, primals: tuple[Map], tangents: tuple[Map]) -> tuple[Map, Map]:
    """Keeps one byte an output. XLA's own gradient searches the input again, and scatters."""
    (x,), (dx,) = primals, tangents
    for window in [(1, size), (size, 1)] if stride == 1 else [(size, size)]:
        layout = window, (stride, stride), padding_for(x, window, stride)
        x, *others = taps(x, *layout, fill=-jnp.inf)
        winner = jnp.zeros(x.shape, np.min_scalar_type(-1 - len(others)))
        for index, tap in enumerate(others, start=1):
            x, winner = jnp.maximum(x, tap), jnp.where(tap > x, index, winner)
        winner = jax.lax.optimization_barrier(winner)
        dx = functools.reduce(jnp.add, (jnp.where(winner == i, tap, 0) for i, tap in enumerate(taps(dx, *layout))))
    return x, dx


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
