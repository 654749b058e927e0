"""The layout of feature maps, NHWC, and of the kernels that are convolved with them, HWIO."""

import jax
from jaxtyping import Array, Float

Map = Float[Array, "_n _h _w _c"]
Strides = tuple[int, int]
Padding = tuple[tuple[int, int], ...]  # before and after, for rows and for columns


def plain_convolution(x: Map, kernel: Float[Array, "_rows _columns _i _o"], strides: Strides, padding: Padding) -> Map:
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
