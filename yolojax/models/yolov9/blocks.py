"""The blocks of GELAN and YOLOv8."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx

from yolojax.nn import ops
from yolojax.nn.layers import Block, Conv, RepConv, together
from yolojax.nn.ops import Map, max_pool


class Bottleneck(Block):
    """Two 3×3 convolutions, by default with a shortcut round them."""

    def __init__(self, width: int, *, shortcut: bool = True, rep: bool = False) -> None:
        self.shortcut = shortcut
        self.first = RepConv(width, width) if rep else Conv(width, width, 3)
        self.second = Conv(width, width, 3)

    def __call__(self, x: Map) -> Map:
        y = self.second(self.first(x))
        return x + y if self.shortcut else y


class CspUnit(Block):
    """Half of the channels go through bottlenecks and half go round them; then a 3×3 convolution."""

    def __init__(self, width: int, depth: int) -> None:
        self.enter = Conv(width, width // 2)
        self.bypass = Conv(width, width // 2)
        self.bottlenecks = nnx.List([Bottleneck(width // 2, rep=True) for _ in range(depth)])
        self.merge = Conv(width, width)
        self.leave = Conv(width, width, 3)

    def __call__(self, x: Map) -> Map:
        x, bypassed = together([self.enter, self.bypass], x)
        for bottleneck in self.bottlenecks:
            x = bottleneck(x)
        return self.leave(self.merge(ops.concat([x, bypassed])))


class Stage(NamedTuple):
    """The shape of an `Elan`. Each of `units` makes a block, given the hidden width."""

    width: int
    hidden: int
    units: tuple[Callable[[int], Block], ...]


class Elan(Block):
    """A chain of units, all of whose outputs are merged. GELAN's blocks and YOLOv8's C2f differ only in the units."""

    def __init__(self, inputs: int, stage: Stage) -> None:
        self.enter = Conv(inputs, 2 * stage.hidden)
        self.units = nnx.List([unit(stage.hidden) for unit in stage.units])
        self.merge = Conv((2 + len(stage.units)) * stage.hidden, stage.width)

    def __call__(self, x: Map) -> Map:
        taps = [self.enter(x)]
        _, x = jnp.split(taps[0], 2, axis=-1)
        for unit in self.units:
            x = unit(x)
            taps.append(x)
        return self.merge(ops.concat(taps))


class PoolPyramid(Block):
    """Spatial pyramid pooling: a map beside its maxima over windows of 5, 9 and 13."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.enter = Conv(inputs, outputs // 2)
        self.merge = Conv(2 * outputs, outputs)

    def __call__(self, x: Map) -> Map:
        taps = [self.enter(x)]
        for _ in range(3):
            taps.append(max_pool(taps[-1], 5, 1))
        return self.merge(ops.concat(taps))


def blur(x: Map) -> Map:
    """The mean of every 2×2 window, which is one row and one column smaller than `x`."""
    rows = x[:, :-1] + x[:, 1:]
    return (rows[:, :, :-1] + rows[:, :, 1:]) * 0.25


def strided_conv(inputs: int, outputs: int) -> Conv:
    return Conv(inputs, outputs, 3, 2)


class AConv(Block):
    """Halves a map's sides: blur, then a strided convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.strided = strided_conv(inputs, outputs)

    def __call__(self, x: Map) -> Map:
        return self.strided(blur(x))


class ADown(Block):
    """Halves a map's sides: blur, then a strided convolution of half the channels and a max pool of the others."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.strided = strided_conv(inputs // 2, outputs // 2)
        self.pooled = Conv(inputs // 2, outputs // 2)

    def __call__(self, x: Map) -> Map:
        first, second = map(blur, jnp.split(x, 2, axis=-1))
        return ops.concat([self.strided(first), self.pooled(max_pool(second, 3, 2))])
