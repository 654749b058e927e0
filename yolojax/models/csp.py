"""The body of YOLOv8, GELAN and YOLOv9 (arXiv 2402.13616): one backbone and neck, filled with different blocks.

Each part returns its maps from fine to coarse, and lists their `widths`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from flax import nnx

from yolojax.heads.interface import ModelSpec
from yolojax.heads.point import PointHead
from yolojax.models.network import Network
from yolojax.nn import ops
from yolojax.nn.layers import Block, Conv, RepConv, pooled, projection, steps, together
from yolojax.nn.ops import Map, max_pool

STRIDES = (8, 16, 32)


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
        return self.leave(self.merge(ops.concat([steps(self.bottlenecks, x)[-1], bypassed])))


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
        x = self.enter(x)
        return self.merge(ops.concat([x, *steps(self.units, jnp.split(x, 2, axis=-1)[1])[1:]]))


class PoolPyramid(Block):
    """Spatial pyramid pooling: a map beside its maxima over windows of 5, 9 and 13."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.enter = Conv(inputs, outputs // 2)
        self.merge = Conv(2 * outputs, outputs)

    def __call__(self, x: Map) -> Map:
        return self.merge(ops.concat(pooled(self.enter(x))))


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


@dataclass(frozen=True)
class Preset:
    """Level l is the map of stride 2^l."""

    down: Callable[[int, int], Block]  # the downsampler into levels 3, 4 and 5
    widths: tuple[int, ...]  # of the backbone on entering levels 1 to 5
    backbone: tuple[Stage, ...]  # levels 2 to 5
    neck: tuple[Stage, ...]  # levels 3 to 5; level 4 has one of its shape in each direction
    neck_down_widths: tuple[int, ...]  # on the way up, into levels 4 and 5
    two_backbones: bool = False
    auxiliary: Literal["top_down", "backbone"] | None = None  # what feeds PGI's head
    style: Literal["v9", "v8"] = "v9"


def gelan(depth: int, *shapes: tuple[int, int]) -> tuple[Stage, ...]:
    """A stage for each (width, hidden width)."""
    return tuple(Stage(width, hidden, (partial(CspUnit, depth=depth),) * 2) for width, hidden in shapes)


def small_yolov9(unit: int) -> Preset:
    """YOLOv9-t and -s, whose widths are multiples of their stem's."""
    widths = tuple(unit * times for times in (1, 2, 4, 6, 8))
    plain = Stage(widths[1], unit, (lambda hidden: Conv(hidden, hidden, 3),) * 2)
    stages = gelan(3, *((width, width // 2) for width in widths[2:]))
    return Preset(AConv, widths, (plain, *stages), stages, (3 * unit, 4 * unit), auxiliary="top_down")


def yolov8(depth: int, *widths: int) -> Preset:
    def c2f(width: int, depth: int, shortcut: bool) -> Stage:
        return Stage(width, width // 2, (partial(Bottleneck, shortcut=shortcut),) * depth)

    return Preset(
        down=strided_conv,
        widths=widths,
        backbone=tuple(c2f(width, depth * times, True) for width, times in zip(widths[1:], (1, 2, 2, 1), strict=True)),
        neck=tuple(c2f(width, depth, False) for width in widths[2:]),
        neck_down_widths=widths[2:4],
        style="v8",
    )


YOLOV9 = {
    "t": small_yolov9(16),
    "s": small_yolov9(32),
    "m": Preset(
        down=AConv,
        widths=(32, 64, 240, 360, 480),
        backbone=gelan(1, (128, 64), (240, 120), (360, 180), (480, 240)),
        neck=gelan(1, (240, 120), (360, 180), (480, 240)),
        neck_down_widths=(184, 240),
        auxiliary="backbone",
    ),
    "c": Preset(
        down=ADown,
        widths=(64, 128, 256, 512, 512),
        backbone=gelan(1, (256, 64), (512, 128), (512, 256), (512, 256)),
        neck=gelan(1, (256, 128), (512, 256), (512, 256)),
        neck_down_widths=(256, 512),
        auxiliary="backbone",
    ),
    "e": Preset(
        down=ADown,
        widths=(64, 128, 256, 512, 1024),
        backbone=gelan(2, (256, 64), (512, 128), (1024, 256), (1024, 256)),
        neck=gelan(2, (256, 128), (512, 256), (512, 512)),
        neck_down_widths=(256, 512),
        two_backbones=True,
        auxiliary="top_down",
    ),
}

PRESETS = {
    **{f"yolov9-{scale}": preset for scale, preset in YOLOV9.items()},
    **{f"gelan-{scale}": replace(preset, auxiliary=None) for scale, preset in YOLOV9.items()},
    "yolov8-n": yolov8(1, 16, 32, 64, 128, 256),
    "yolov8-s": yolov8(1, 32, 64, 128, 256, 512),
    "yolov8-m": yolov8(2, 48, 96, 192, 384, 576),
    "yolov8-l": yolov8(3, 64, 128, 256, 512, 512),
    "yolov8-x": yolov8(3, 80, 160, 320, 640, 640),
}
MODELS = tuple(PRESETS)


class Backbone(Block):
    """Levels 1 to 5. Each starts by halving the one before, and all but the first go on to a stage."""

    def __init__(self, preset: Preset) -> None:
        self.widths = (preset.widths[0], *(stage.width for stage in preset.backbone))
        downs = (strided_conv, strided_conv, preset.down, preset.down, preset.down)
        inputs = (3, *self.widths[:-1])
        self.downs = nnx.List([down(i, o) for down, i, o in zip(downs, inputs, preset.widths, strict=True)])
        self.stages = nnx.List([Elan(i, stage) for i, stage in zip(preset.widths[1:], preset.backbone, strict=True)])

    def __call__(self, x: Map, additions: Mapping[int, Map] | None = None) -> list[Map]:
        """`additions` are added on entering their levels."""
        maps = []
        for level, down in enumerate(self.downs, start=1):
            x = down(x)
            if additions and level in additions:
                x += additions[level]
            if level > 1:
                x = self.stages[level - 2](x)
            maps.append(x)
        return maps


class LinkedBackbone(Block):
    """A second backbone. From `first_level` on, each level also hears that level of the first, and all coarser ones."""

    def __init__(self, preset: Preset, first_level: int) -> None:
        self.first_level = first_level
        self.backbone = Backbone(preset)
        self.widths = self.backbone.widths
        # A link's output is a piece for each linked level up to its own, side by side.
        self.piece_ends = tuple(accumulate(preset.widths[first_level - 1 :]))
        linked_widths = self.widths[first_level - 1 :]
        self.links = nnx.List([projection(i, o) for i, o in zip(linked_widths, self.piece_ends, strict=True)])

    def __call__(self, images: Map, first_maps: Sequence[Map]) -> list[Map]:
        # Going from coarse to fine, pieces are summed while they are small and then enlarged together.
        additions, carried = {}, None
        for index in reversed(range(len(self.links))):
            level = self.first_level + index
            pieces = self.links[index](first_maps[level - 1])
            if carried is not None:
                pieces += ops.upsample(carried)
            carried, additions[level] = jnp.split(pieces, [self.piece_ends[index - 1] if index else 0], axis=-1)
        return self.backbone(images, additions)


class TopDown(Block):
    """Carries level 5 of a backbone down to levels 4 and 3."""

    def __init__(self, preset: Preset) -> None:
        inputs3, inputs4, inputs5 = (stage.width for stage in preset.backbone[1:])
        stage3, stage4, stage5 = preset.neck
        self.widths = (stage3.width, stage4.width, stage5.width)
        self.pyramid = PoolPyramid(inputs5, stage5.width)
        self.stage4 = Elan(stage5.width + inputs4, stage4)
        self.stage3 = Elan(stage4.width + inputs3, stage3)

    def __call__(self, maps: Sequence[Map]) -> list[Map]:
        *_, x3, x4, x5 = maps
        x5 = self.pyramid(x5)
        x4 = self.stage4(ops.concat([ops.upsample(x5), x4]))
        x3 = self.stage3(ops.concat([ops.upsample(x4), x3]))
        return [x3, x4, x5]


class BottomUp(Block):
    """Carries level 3 of a `TopDown` back up to levels 4 and 5."""

    def __init__(self, preset: Preset) -> None:
        stage3, stage4, stage5 = preset.neck
        into4, into5 = preset.neck_down_widths
        self.widths = (stage3.width, stage4.width, stage5.width)
        self.down4 = preset.down(stage3.width, into4)
        self.stage4 = Elan(into4 + stage4.width, stage4)
        self.down5 = preset.down(stage4.width, into5)
        self.stage5 = Elan(into5 + stage5.width, stage5)

    def __call__(self, maps: Sequence[Map]) -> list[Map]:
        x3, x4, x5 = maps
        x4 = self.stage4(ops.concat([self.down4(x3), x4]))
        x5 = self.stage5(ops.concat([self.down5(x4), x5]))
        return [x3, x4, x5]


class Body(Block):
    """`aux` is YOLOv9's programmable gradient information (PGI): maps whose loss reaches the backbone sooner."""

    def __init__(self, preset: Preset) -> None:
        self.backbone = Backbone(preset)
        self.linked = nnx.data(LinkedBackbone(preset, first_level=1) if preset.two_backbones else None)
        self.top_down, self.bottom_up = TopDown(preset), BottomUp(preset)
        kinds: dict[str, Any] = {"top_down": TopDown, "backbone": partial(LinkedBackbone, first_level=3)}
        self.aux: Any = nnx.data(kinds[preset.auxiliary](preset) if preset.auxiliary else None)

    def __call__(self, images: Map) -> list[Map]:
        first = self.backbone(images)
        lead = self.bottom_up(self.top_down(first if self.linked is None else self.linked(images, first)))
        if self.aux is None:
            return lead
        return lead + (self.aux(first) if isinstance(self.aux, TopDown) else self.aux(images, first)[-3:])

    def fold(self) -> None:
        self.aux = nnx.data(None)


def build(spec: ModelSpec) -> Network:
    PointHead.Options.parse(spec.options, "options")
    body = Body(preset := PRESETS[spec.name])
    head = PointHead(spec, body.bottom_up.widths, STRIDES, body.aux.widths[-3:] if body.aux else (), preset.style)
    stored_as = {"body.aux.": "aux.body.", "body.": "", "head.branches.0.": "head.", "head.branches.1.": "aux.head."}
    return Network(body, head, stored_as)
