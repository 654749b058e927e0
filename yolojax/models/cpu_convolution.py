"""Convolution whose gradients are fast on the CPU.

XLA's forward convolution runs near the processor's peak there, but its kernel gradient, and its input gradient at
stride 2, are three to eight times slower. Here the first is one matrix product, and the second has stride 1.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Map = Float[Array, "_n _h _w _c"]
Kernel = Float[Array, "_k _k _i _o"]
Padding = tuple[int, int]  # before and after, on both axes


def native(x: Map, kernel: Kernel, stride: int, padding: Padding) -> Map:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), [padding] * 2, dimension_numbers=layout)


def convolve(x: Map, kernel: Kernel, stride: int) -> Map:
    size = kernel.shape[0]
    if size == 1:
        x = x[:, ::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    return _unit_stride(x, kernel, (size // 2,) * 2) if stride == 1 else _strided(x, kernel, stride)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _unit_stride(x: Map, kernel: Kernel, padding: Padding) -> Map:
    return native(x, kernel, 1, padding)


def _unit_stride_gradients(padding: Padding, saved: tuple[Map, Kernel], dy: Map) -> tuple[Map, Kernel]:
    x, kernel = saved
    size, _, inputs, outputs = kernel.shape
    offsets = [tap - padding[0] for tap in range(size)]
    # Column shifts of x against row shifts of dy give all k² taps from 2k copies, where im2col makes k².
    columns = jnp.stack([_shifted(x, 2, -offset) for offset in offsets], axis=3).reshape(-1, size * inputs)
    rows = jnp.stack([_shifted(dy, 1, offset) for offset in offsets], axis=3).reshape(-1, size * outputs)
    d_kernel = (columns.T @ rows).reshape(size, inputs, size, outputs).transpose(2, 0, 1, 3)
    return native(dy, kernel[::-1, ::-1].swapaxes(2, 3), 1, (padding[1], padding[0])), d_kernel


_unit_stride.defvjp(lambda x, kernel, padding: (native(x, kernel, 1, padding), (x, kernel)), _unit_stride_gradients)


def _shifted(x: Map, axis: int, by: int) -> Map:
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(by, -by, 0) if i == axis else (0, 0, 0) for i in range(4)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _strided(x: Map, kernel: Kernel, stride: int) -> Map:
    return native(x, kernel, stride, (kernel.shape[0] // 2,) * 2)


def _in_blocks(x: Map, kernel: Kernel, stride: int) -> Map:
    """The strided convolution as one of stride 1, over blocks of stride × stride pixels."""
    reach = kernel.shape[0] // 2
    before, after = -(-reach // stride), reach // stride
    taps = (before * stride - reach, (after + 1) * stride - reach - 1)
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % stride), (0, -x.shape[2] % stride), (0, 0)])
    kernel = jnp.pad(kernel, [taps, taps, (0, 0), (0, 0)]).transpose(3, 0, 1, 2)
    return _unit_stride(_blocks(x, stride), _blocks(kernel, stride).transpose(1, 2, 3, 0), (before, after))


def _blocks(x: Map, side: int) -> Map:
    n, h, w, c = x.shape
    return x.reshape(n, h // side, side, w // side, side * c).swapaxes(2, 3).reshape(n, h // side, w // side, -1)


def _strided_gradients(stride: int, saved: tuple[Map, Kernel], dy: Map) -> tuple[Map, Kernel]:
    return jax.vjp(functools.partial(_in_blocks, stride=stride), *saved)[1](dy)


_strided.defvjp(lambda x, kernel, stride: (_strided(x, kernel, stride), (x, kernel)), _strided_gradients)
