"""The blocks of YOLOv7's backbone and neck."""

from collections.abc import Callable, Iterable

from flax import nnx

from yolojax.models.yolov7.presets import Down, ElanShape
from yolojax.nn import ops
from yolojax.nn.layers import Block, Conv, together
from yolojax.nn.ops import Map, max_pool

MakeConv = Callable[..., Conv]  # `Conv` with the model's activation


def space_to_depth(x: Map) -> Map:
    """Move each 2×2 patch into the channels, column by column."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).transpose(0, 1, 3, 4, 2, 5).reshape(n, h // 2, w // 2, 4 * c)


def steps(layers: Iterable[Callable[[Map], Map]], x: Map) -> list[Map]:
    """The input, then what each layer makes of the one before."""
    maps = [x]
    for layer in layers:
        maps.append(layer(maps[-1]))
    return maps


def pooled(x: Map) -> list[Map]:
    """The input and its 5×5, 9×9 and 13×13 maxima."""
    return steps([lambda x: max_pool(x, 5, 1)] * 3, x)


class ElanPath(Block):
    """A chain of 3×3 convolutions, tapped along its length and merged with a bypass."""

    def __init__(self, inputs: int, hidden: int, outputs: int, shape: ElanShape, conv: MakeConv) -> None:
        middle = hidden // shape.narrowing
        self.tap_every = shape.tap_every
        self.bypass = conv(inputs, hidden)
        self.entry = conv(inputs, hidden)
        self.chain = nnx.List(conv(middle if link else hidden, middle, 3) for link in range(shape.depth))
        self.merge = conv(2 * hidden + shape.depth // shape.tap_every * middle, outputs)

    def finish(self, bypassed: Map, entered: Map) -> Map:
        deepest_first = steps(self.chain, entered)[:: -self.tap_every]
        return self.merge(ops.concat([*deepest_first, bypassed]))


class Elan(Block):
    """One path, or for E-ELAN the sum of two that read the same input."""

    def __init__(self, inputs: int, hidden: int, outputs: int, shape: ElanShape, conv: MakeConv) -> None:
        self.paths = nnx.List(ElanPath(inputs, hidden, outputs, shape, conv) for _ in range(shape.copies))

    def __call__(self, x: Map) -> Map:
        return self.sum_and_last_path(x)[0]

    def sum_and_last_path(self, x: Map) -> tuple[Map, Map]:
        starts = iter(together([conv for path in self.paths for conv in (path.bypass, path.entry)], x))
        *others, last = (path.finish(next(starts), next(starts)) for path in self.paths)
        return sum(others, last), last


class Pool(Block):
    def __call__(self, x: Map) -> Map:
        return max_pool(x)


class PoolDown(Block):
    """Halves the resolution: half of the outputs by a strided convolution, half by pooling."""

    def __init__(self, inputs: int, hidden: int, outputs: int, conv: MakeConv) -> None:
        self.entry = conv(inputs, hidden)
        self.strided = conv(hidden, outputs // 2, 3, 2)
        self.after_pool = conv(inputs, outputs // 2)

    def __call__(self, x: Map) -> Map:
        return ops.concat([self.strided(self.entry(x)), self.after_pool(max_pool(x))])


def downsampler(kind: Down, inputs: int, outputs: int, conv: MakeConv) -> Conv | Pool | PoolDown:
    if kind == "pool":
        return Pool()
    if kind == "conv":
        return conv(inputs, outputs, 3, 2)
    return PoolDown(inputs, inputs if kind == "wide" else outputs // 2, outputs, conv)


class Pyramid(Block):
    """Spatial pyramid pooling beside a bypass: the paper's SPPCSPC or, when `light`, the tiny model's."""

    def __init__(self, inputs: int, width: int, light: bool, conv: MakeConv) -> None:
        self.widest_first = light
        self.bypass = conv(inputs, width)
        self.entry = conv(inputs, width)
        self.before = nnx.List([] if light else [conv(width, width, 3), conv(width, width)])
        self.after = nnx.List([conv(4 * width, width)] + ([] if light else [conv(width, width, 3)]))
        self.merge = conv(2 * width, width)

    def __call__(self, x: Map) -> Map:
        bypassed, entered = together([self.bypass, self.entry], x)
        pools = pooled(steps(self.before, entered)[-1])
        mixed = steps(self.after, ops.concat(pools[::-1] if self.widest_first else pools))[-1]
        return self.merge(ops.concat([mixed, bypassed]))
