"""What the windows of a convolution or a pooling see of an NHWC map."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Map = Float[Array, "_n _h _w _c"]
Pair = tuple[int, ...]  # for rows and for columns
Padding = tuple[tuple[int, int], ...]  # before and after, for rows and for columns
stored = jax.lax.optimization_barrier  # on the CPU, a loop that is fused across a reshape is not vectorised


def padding_for(x: Map, window: Pair, stride: int) -> Padding:
    """The rule of `convolve`. It stays symmetric, which cuDNN needs, if no window would reach the further pixel."""
    return tuple(((k - 1) // 2, (k - bool((n - 1) % stride)) // 2) for n, k in zip(x.shape[1:3], window, strict=True))


def taps(x: Map, window: Pair, strides: Pair, padding: Padding, fill: float = 0) -> list[Map]:
    """For each place in the window, row by row, what every output sees there."""
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    ends = np.subtract(x.shape, (1, *window, 1)) + 1
    return [jax.lax.slice(x, at, ends + at, (1, *strides, 1)) for at in np.ndindex(1, *window, 1)]


def gathered(x: Map, window: Pair, strides: Pair, padding: Padding) -> Float[Array, "_n _windows _rows _columns _c"]:
    """Every window of every image. Unlike `taps`, it gives the CPU's compiler one loop."""
    x = jnp.pad(x, [(0, 0), *padding, (0, 0)])
    n, h, w, c = x.shape
    corners = np.add.outer(np.arange(0, h - window[0] + 1, strides[0]) * w, np.arange(0, w - window[1] + 1, strides[1]))
    pixels = np.add.outer(corners.ravel(), np.add.outer(np.arange(window[0]) * w, np.arange(window[1])))
    pick = jax.vmap(lambda image, at: image.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False))
    return pick(stored(x.reshape(n, -1, c)), jnp.broadcast_to(pixels, (n, *pixels.shape)))  # so images stay first
