"""Max pooling, with a gradient that keeps one byte an output. XLA's own searches the input again, and scatters."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from yolojax.nn.maps import Map

Window = tuple[int, int]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def max_pool(x: Map, size: int = 2, stride: int = 2) -> Map:
    """Odd windows are padded by size // 2 with -inf; even ones are not padded.

    Of equal values the first gets the gradient, as in PyTorch.
    """
    padding = _padding((size, size))
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), padding)


@max_pool.defjvp
def _slope(size: int, stride: int, primals: tuple[Map], tangents: tuple[Map]) -> tuple[Map, Map]:
    (x,), (dx,) = primals, tangents
    for window in [(1, size), (size, 1)] if stride == 1 else [(size, size)]:
        x, *others = _taps(x, window, stride, -jnp.inf)
        winner = jnp.zeros(x.shape, jnp.int8)
        for index, tap in enumerate(others, start=1):
            x, winner = jnp.maximum(x, tap), jnp.where(tap > x, index, winner)
        winner = jax.lax.optimization_barrier(winner)
        shares = (jnp.where(winner == index, tap, 0) for index, tap in enumerate(_taps(dx, window, stride, 0)))
        dx = functools.reduce(jnp.add, shares)
    return x, dx


def _padding(window: Window) -> list[tuple[int, int]]:
    return [(side % 2 * (side // 2),) * 2 for side in (1, *window, 1)]


def _taps(x: Map, window: Window, stride: int, fill: float) -> list[Map]:
    """For each place in the window, row by row, what every output sees there."""
    x = jnp.pad(x, _padding(window), constant_values=fill)
    ends = np.subtract(x.shape, (1, *window, 1)) + 1
    return [jax.lax.slice(x, at, ends + at, (1, stride, stride, 1)) for at in np.ndindex(1, *window, 1)]
