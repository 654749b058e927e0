"""Stacks of convolutions, written as the paper draws them."""

import math
from typing import NamedTuple

import numpy as np
from flax import nnx

from yolojax.nn import ops
from yolojax.nn.batch_norm import Activation
from yolojax.nn.layers import Block, Conv, Norm, uniform
from yolojax.nn.ops import Map, max_pool

NORM = Norm(epsilon=1e-5, momentum=0.9)


class Layer(NamedTuple):
    size: int
    width: int
    stride: int = 1
    pooled: bool = False  # followed by a 2×2 max pool


PAPER = (
    Layer(7, 64, stride=2, pooled=True),
    Layer(3, 192, pooled=True),
    *(Layer(1, 128), Layer(3, 256), Layer(1, 256), Layer(3, 512, pooled=True)),
    *(Layer(1, 256), Layer(3, 512)) * 4,
    *(Layer(1, 512), Layer(3, 1024, pooled=True)),
    *(Layer(1, 512), Layer(3, 1024)) * 2,
)
FAST = tuple(Layer(3, width, pooled=True) for width in (16, 32, 64, 128, 256, 512))
MINI = (Layer(3, 16, 2), Layer(3, 32, 2), Layer(3, 32), Layer(3, 48, 2), Layer(3, 48), Layer(3, 48))


def he_kernel(rng: np.random.Generator, shape: tuple[int, ...], fan_in: int) -> np.ndarray:
    """Keeps the signal's variance through 24 layers that have no batch norm."""
    return uniform(rng, shape, math.sqrt(6 / fan_in))


def _activation(layer: Layer) -> Activation:
    """A pooled layer's comes after the pool, where it gives the same for a quarter of the work."""
    return ops.linear if layer.pooled else ops.leaky


class Stack(Block):
    def __init__(self, inputs: int, layers: tuple[Layer, ...], normalised: bool) -> None:
        widths = [inputs, *(layer.width for layer in layers)]
        norm = NORM if normalised else None
        self.convs = nnx.List(
            Conv(before, layer.width, layer.size, layer.stride, activation=_activation(layer), norm=norm)
            for before, layer in zip(widths, layers, strict=False)
        )
        self.pooled = tuple(layer.pooled for layer in layers)
        self.width = widths[-1]
        self.stride = math.prod(layer.stride * (2 if layer.pooled else 1) for layer in layers)

    def __call__(self, x: Map) -> Map:
        for conv, pooled in zip(self.convs, self.pooled, strict=True):
            x = ops.leaky(max_pool(conv(x))) if pooled else conv(x)
        return x

    def initialise(self, rng: np.random.Generator) -> None:
        for conv in self.convs:
            if conv.norm is None:
                conv.kernel.set_value(he_kernel(rng, conv.kernel.shape, math.prod(conv.kernel.shape[:3])))
