"""Convolution of NHWC maps with HWIO kernels, and its rearrangement for the CPU.

XLA's forward convolution runs near the processor's peak there, unless it has groups or only an image's three channels.
Its kernel gradient, and its input gradient at stride 2, are three to eight times slower. Here the first is matrix
products, and the second has stride 1. Where it pays, training takes all three from `winograd`.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.base import devices
from yolojax.nn import winograd
from yolojax.nn.windows import Map, Padding, Pair, gathered, padding_for, stored, taps

Kernel = Float[Array, "_rows _columns _i _o"]
LAYOUT = ("NHWC", "HWIO", "NHWC")
FEW_GROUPS = 4  # up to here a dense kernel, zeros and all, trains faster than a grouped one
BLOCK = 4  # pixels of an image's row that are taken as one


def convolve(x: Map, kernel: Float[Array, "k k i o"], stride: int = 1, groups: int = 1) -> Map:
    """Cross-correlate `x` with `kernel`, in the dtype of `x`. A side of n pixels becomes ⌈n / stride⌉.

    (k - 1) // 2 zeros go before each side and k // 2 after it, which is not XLA's SAME at stride 2. Input and output
    channels are cut into `groups` contiguous blocks, and each block of outputs sees only its own `i` inputs.
    """
    inputs, outputs = kernel.shape[2:]
    if 1 < groups <= FEW_GROUPS and devices.platform() != "export":
        same_group = jnp.arange(inputs * groups)[:, None] // inputs == jnp.arange(outputs)[None] // (outputs // groups)
        kernel, groups = jnp.tile(kernel, (1, 1, groups, 1)) * same_group[None, None], 1
    kernel, padding = kernel.astype(x.dtype), padding_for(x, kernel.shape[:2], stride)
    if devices.platform() == "cpu":
        return _on_cpu(x, kernel, stride, padding, groups)
    return _plain(x, kernel, (stride, stride), padding, groups)


def _plain(x: Map, kernel: Kernel, strides: Pair, padding: Padding, groups: int = 1) -> Map:
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, None, LAYOUT, groups)


def _on_cpu(x: Map, kernel: Kernel, stride: int, padding: Padding, groups: int = 1) -> Map:
    size, _, inputs, outputs = kernel.shape
    if groups > 1 and inputs == 1:  # depthwise: shifted multiply-adds
        seen = taps(jnp.repeat(x, outputs // groups, axis=3), (size, size), (stride, stride), padding)
        weights = kernel.astype(jnp.float32).reshape(-1, 1, 1, 1, outputs)
        return stored(jnp.asarray(sum(map(jnp.multiply, seen, weights, strict=True)), x.dtype))
    if groups > 1:
        by_group = [jnp.moveaxis(whole.reshape(*whole.shape[:3], groups, -1), 3, 0) for whole in (x, kernel)]
        y = jax.lax.map(lambda group: _on_cpu(group[0], group[1], stride, padding), by_group)
        return jnp.moveaxis(y, 0, 3).reshape(*y.shape[1:4], outputs)
    if size == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, inputs) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if inputs == 3 and x.shape[2] % BLOCK == BLOCK % stride == 0:
        return _in_blocks(x, kernel, stride, padding)
    return _convolution(x, kernel, (stride, stride), padding)


def _in_blocks(x: Map, kernel: Kernel, stride: int, padding: Padding) -> Map:
    """Neighbouring pixels become channels, on both sides, which needs no copy. The kernel gains zeros."""
    (n, h, w, _), (size, _, _, outputs), (left, _) = x.shape, kernel.shape, padding[1]
    before, after = -(-left // BLOCK), (BLOCK - stride + size // 2) // BLOCK
    columns = (before + 1 + after) * BLOCK
    starts = range(before * BLOCK - left, (before + 1) * BLOCK - left, stride)
    placed = [jnp.pad(kernel, [(0, 0), (start, columns - size - start), (0, 0), (0, 0)]) for start in starts]
    wide = jnp.concatenate(placed, axis=-1).reshape(size, columns // BLOCK, -1, len(starts) * outputs)
    y = _convolution(stored(x).reshape(n, h, w // BLOCK, -1), wide, (stride, 1), (padding[0], (before, after)))
    return y.reshape(n, -1, w // stride, outputs)


def _tile_side(x: Map, kernel: Kernel, strides: Pair) -> int | None:
    suits = kernel.shape[:2] == (3, 3) and strides == (1, 1) and x.dtype == jnp.float32
    return winograd.tile_side(x.shape, kernel.shape[3]) if suits else None


def _forward(x: Map, kernel: Kernel, strides: Pair, padding: Padding) -> tuple[Map, tuple[Map, Kernel]]:
    side = _tile_side(x, kernel, strides)
    return winograd.convolve(x, kernel, side) if side else _plain(x, kernel, strides, padding), (x, kernel)


def _gradients(strides: Pair, padding: Padding, saved: tuple[Map, Kernel], dy: Map) -> tuple[Map, Kernel]:
    x, kernel = saved
    if side := _tile_side(x, kernel, strides):
        return winograd.gradients(x, kernel, dy, side)
    if strides == (1, 1):
        d_kernel = _by_shifts(x, dy, kernel, padding)
    else:
        flat = dy.reshape(-1, dy.shape[3])
        seen = stored(gathered(x, kernel.shape[:2], strides, padding)).reshape(len(flat), -1)
        d_kernel = (seen.T @ flat).reshape(kernel.shape)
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


def _input_gradient(x: Map, dy: Map, kernel: Kernel, strides: Pair, padding: Padding) -> Map:
    """The pixels at one offset from the stride's grid all meet the same taps, so each offset is one convolution."""
    (n, h, w, c), (_, down, across, _) = x.shape, dy.shape

    def at(offsets: Pair) -> Map:
        lead, first = np.divmod(np.add(offsets, [before for before, _ in padding]), strides)
        met = kernel[first[0] :: strides[0], first[1] :: strides[1]][::-1, ::-1].swapaxes(2, 3)
        # Cropped afterwards, since XLA's CPU convolution can be wrong where its padding is negative.
        pads = tuple((max(k - 1 - after, 0), after) for k, after in zip(met.shape, lead.tolist(), strict=False))
        return (
            _plain(dy, met, (1, 1), pads)[:, -down:, -across:] if met.size else jnp.zeros((n, down, across, c), x.dtype)
        )

    parts = list(map(at, np.ndindex(strides)))
    rows = [jnp.concatenate(row, axis=3) for row in itertools.batched(parts, strides[1], strict=True)]
    return stored(jnp.stack(rows, axis=2)).reshape(n, down * strides[0], -1, c)[:, :h, :w]


_convolution = jax.custom_vjp(lambda *arguments: _plain(*arguments), nondiff_argnums=(2, 3))
_convolution.defvjp(_forward, _gradients)
