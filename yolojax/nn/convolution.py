"""Convolution of NHWC maps with HWIO kernels, and its rearrangement for the CPU.

XLA's forward convolution runs near the processor's peak there, unless it has only an image's three channels. Its kernel
gradient, and its input gradient at stride 2, are three to eight times slower. Here the first is matrix products, and
the second has stride 1.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.base import devices

Map = Float[Array, "_n _h _w _c"]
Strides = tuple[int, int]
Padding = tuple[tuple[int, int], ...]  # before and after, for rows and for columns
Kernel = Float[Array, "_rows _columns _i _o"]
BLOCK = 4  # pixels of an image's row that are taken as one
_stored = jax.lax.optimization_barrier  # a loop that is fused across a reshape is not vectorised


def convolve(x: Map, kernel: Float[Array, "k k i o"], stride: int = 1, groups: int = 1) -> Map:
    """Padded by k // 2 on all four sides, which is not XLA's SAME at stride 2."""
    kernel = block_diagonal(kernel, groups).astype(x.dtype)
    if devices.platform() == "cpu":
        return _on_cpu(x, kernel, stride)
    return plain_convolution(x, kernel, (stride, stride), ((kernel.shape[0] // 2,) * 2,) * 2)


def block_diagonal(kernel: Float[Array, "k k i o"], groups: int) -> Float[Array, "k k _all o"]:
    """A grouped kernel as a dense one. Groups here are narrow, and their backward pass is slower than this."""
    if groups == 1:
        return kernel
    inputs, outputs = kernel.shape[2:]
    same_group = jnp.arange(inputs * groups)[:, None] // inputs == jnp.arange(outputs)[None] // (outputs // groups)
    return jnp.tile(kernel, (1, 1, groups, 1)) * same_group[None, None]


def plain_convolution(x: Map, kernel: Float[Array, "_rows _columns _i _o"], strides: Strides, padding: Padding) -> Map:
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _on_cpu(x: Map, kernel: Kernel, stride: int) -> Map:
    size, _, inputs, _ = kernel.shape
    if size == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, inputs) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if inputs == 3 and x.shape[2] % BLOCK == 0:
        return _in_blocks(x, kernel, stride)
    return _convolution(x, kernel, (stride, stride), ((size // 2,) * 2,) * 2)


def _in_blocks(x: Map, kernel: Kernel, stride: int) -> Map:
    """Neighbouring pixels become channels, on both sides, which needs no copy. The kernel gains zeros."""
    (n, h, w, _), (size, _, _, outputs) = x.shape, kernel.shape
    reach = size // 2
    before, after = -(-reach // BLOCK), (BLOCK - stride + reach) // BLOCK
    columns = (before + 1 + after) * BLOCK
    starts = range(before * BLOCK - reach, (before + 1) * BLOCK - reach, stride)
    placed = [jnp.pad(kernel, [(0, 0), (start, columns - size - start), (0, 0), (0, 0)]) for start in starts]
    wide = jnp.concatenate(placed, axis=-1).reshape(size, columns // BLOCK, -1, len(starts) * outputs)
    blocks = _stored(x).reshape(n, h, w // BLOCK, -1)
    y = _convolution(blocks, wide, (stride, 1), ((reach, reach), (before, after)))
    return y.reshape(n, -1, w // stride, outputs)


def _gradients(strides: Strides, padding: Padding, saved: tuple[Map, Kernel], dy: Map) -> tuple[Map, Kernel]:
    x, kernel = saved
    by_shifts = strides == (1, 1)
    d_kernel = _by_shifts(x, dy, kernel, padding) if by_shifts else _by_taps(x, dy, kernel, strides, padding)
    return _input_gradient(x, dy, kernel, strides, padding), d_kernel


def _by_shifts(x: Map, dy: Map, kernel: Kernel, padding: Padding) -> Kernel:
    """Column shifts of x against row shifts of dy give all k² taps from 2k copies and one product."""

    def shifted(values: Map, axis: int, shifts: np.ndarray) -> Array:
        pads = ([(by, -by, 0) if i == axis else (0, 0, 0) for i in range(4)] for by in shifts)
        copies = [jax.lax.pad(values, jnp.zeros((), values.dtype), pad) for pad in pads]
        return jnp.stack(copies, axis=3).reshape(-1, len(copies) * values.shape[3])

    rows, columns, inputs, outputs = kernel.shape
    product = shifted(x, 2, padding[1][0] - np.arange(columns)).T @ shifted(dy, 1, np.arange(rows) - padding[0][0])
    return product.reshape(columns, inputs, rows, outputs).transpose(2, 0, 1, 3)


def _by_taps(x: Map, dy: Map, kernel: Kernel, strides: Strides, padding: Padding) -> Kernel:
    padded, (_, h, w, outputs) = jnp.pad(x, [(0, 0), *padding, (0, 0)]), dy.shape
    taps = (padded[:, i :: strides[0], j :: strides[1]][:, :h, :w] for i, j in np.ndindex(kernel.shape[:2]))
    return jnp.stack([tap.reshape(-1, x.shape[3]).T @ dy.reshape(-1, outputs) for tap in taps]).reshape(kernel.shape)


def _input_gradient(x: Map, dy: Map, kernel: Kernel, strides: Strides, padding: Padding) -> Map:
    """The pixels at one offset from the stride's grid all meet the same taps, so each offset is one convolution."""
    (n, h, w, c), cells = x.shape, dy.shape[1:3]

    def at(offsets: tuple[int, ...]) -> Map:
        lead, first = np.divmod(np.add(offsets, [before for before, _ in padding]), strides)
        taps = kernel[first[0] :: strides[0], first[1] :: strides[1]][::-1, ::-1].swapaxes(2, 3)
        pads = tuple((count - 1 - after, after) for count, after in zip(taps.shape, lead.tolist(), strict=False))
        return plain_convolution(dy, taps, (1, 1), pads)

    parts = list(map(at, np.ndindex(strides)))
    rows = [jnp.concatenate(parts[start : start + strides[1]], axis=3) for start in range(0, len(parts), strides[1])]
    return _stored(jnp.stack(rows, axis=2)).reshape(n, cells[0] * strides[0], -1, c)[:, :h, :w]


_convolution = jax.custom_vjp(plain_convolution, nondiff_argnums=(2, 3))
_convolution.defvjp(lambda x, kernel, *layout: (plain_convolution(x, kernel, *layout), (x, kernel)), _gradients)
