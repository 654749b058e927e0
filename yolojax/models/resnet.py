"""ResNet trunks (He, Zhang, Ren and Sun, 2016), with the stride on the 3×3 convolution."""

import jax.numpy as jnp
from flax import nnx

from yolojax.nn import ops
from yolojax.nn.layers import Block, Conv, Norm
from yolojax.nn.ops import Map, max_pool

NORM = Norm(epsilon=1e-5, momentum=0.9)
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
DEPTHS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Residual(Block):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        self.width = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.width, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        activations = [ops.relu] * (len(shapes) - 1) + [ops.linear]
        self.convs = nnx.List(
            Conv(*shape, activation=activation, norm=NORM)
            for shape, activation in zip(shapes, activations, strict=True)
        )
        reshapes = stride > 1 or inputs != self.width
        self.shortcut = nnx.data(
            Conv(inputs, self.width, 1, stride, activation=ops.linear, norm=NORM) if reshapes else None
        )

    def __call__(self, x: Map) -> Map:
        y = x
        for conv in self.convs:
            y = conv(y)
        return ops.relu(y + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(Block):
    stride = 32

    def __init__(self, depth: int) -> None:
        self.stem = Conv(3, 64, 7, 2, activation=ops.relu, norm=NORM)
        self.stages: nnx.List[nnx.List[Residual]] = nnx.List()
        self.width = 64
        for level, count in enumerate(DEPTHS[depth]):
            self.stages.append(nnx.List())
            for index in range(count):
                block = Residual(self.width, 64 << level, 2 if level and not index else 1, bottleneck=depth >= 50)
                self.stages[level].append(block)
                self.width = block.width

    def __call__(self, x: Map) -> Map:
        """From RGB in 0..1."""
        mean, deviation = (jnp.array([[[values]]], x.dtype) for values in (IMAGENET_MEAN, IMAGENET_DEVIATION))
        x = max_pool(self.stem((x - mean) / deviation), 3, 2)
        for stage in self.stages:
            for block in stage:
                x = block(x)
        return x
