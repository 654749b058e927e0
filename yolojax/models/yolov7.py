"""YOLOv7's body (arXiv 2207.02696), following the official implementation where it differs from the paper.

The published variants are arguments to one skeleton. Tuples run from the finest map to the coarsest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from flax import nnx

from yolojax.assign.slots import Anchors
from yolojax.heads.anchor import AnchorHead
from yolojax.heads.interface import ModelSpec
from yolojax.models.network import Network
from yolojax.nn import ops
from yolojax.nn.batch_norm import Activation
from yolojax.nn.layers import Block, Conv, RepConv, pooled, steps, together
from yolojax.nn.ops import Map, max_pool

STRIDES = (8, 16, 32, 64)
MakeConv = Callable[..., Conv]  # `Conv` with the model's activation
Widths = tuple[int, ...]
Down = Literal["conv", "pool", "narrow", "wide"]  # the last two are `PoolDown`s: the paper's MP and DownC


@dataclass(frozen=True)
class ElanShape:
    depth: int  # 3×3 convolutions in the chain
    tap_every: int  # 1 merges the output of every one of them, 2 of every second
    narrowing: int = 1  # how much narrower the chain is than its entry
    copies: int = 1  # two make an E-ELAN


@dataclass(frozen=True)
class Stages:
    """A column of ELANs, each on the other side of a change of resolution."""

    hidden: Widths
    outputs: Widths
    elan: ElanShape
    down: Down


@dataclass(frozen=True)
class Preset:
    stem: tuple[tuple[int, int], ...]  # width and stride of each 3×3 convolution
    first_down: Down
    down_widths: Widths  # what enters each of the backbone's ELANs
    backbone: Stages  # from P2
    neck: Stages  # from P3
    anchors: Anchors
    auxiliary: Widths = ()
    space_to_depth: bool = False
    light_pyramid: bool = False
    rep_outputs: bool = False
    activation: Activation = ops.silu


TINY = Preset(
    stem=((32, 2),),
    first_down="conv",
    down_widths=(64, 64, 128, 256),
    backbone=Stages((32, 64, 128, 256), (64, 128, 256, 512), ElanShape(2, 1), "pool"),
    neck=Stages((32, 64, 128), (64, 128, 256), ElanShape(2, 1), "conv"),
    anchors=(((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326))),
    light_pyramid=True,
    activation=ops.leaky,
)

BASE = Preset(
    stem=((32, 1), (64, 2), (64, 1)),
    first_down="conv",
    down_widths=(128, 256, 512, 1024),
    backbone=Stages((64, 128, 256, 256), (256, 512, 1024, 1024), ElanShape(4, 2), "narrow"),
    neck=Stages((128, 256, 512), (128, 256, 512), ElanShape(4, 1, narrowing=2), "narrow"),
    anchors=(((12, 16), (19, 36), (40, 28)), ((36, 75), (76, 55), (72, 146)), ((142, 110), (192, 243), (459, 401))),
    rep_outputs=True,
)

X = Preset(
    stem=((40, 1), (80, 2), (80, 1)),
    first_down="conv",
    down_widths=(160, 320, 640, 1280),
    backbone=Stages((64, 128, 256, 256), (320, 640, 1280, 1280), ElanShape(6, 2), "narrow"),
    neck=Stages((128, 256, 512), (160, 320, 640), ElanShape(6, 2), "narrow"),
    anchors=BASE.anchors,
)


def four_levels(stem: int, depth: int, down: Down, auxiliary: Widths, copies: int = 1) -> Preset:
    """The P6 models, whose outputs are fixed multiples of the stem's width."""
    widths = tuple(stem * factor for factor in (2, 4, 8, 12, 16))
    halves = tuple(width // 2 for width in widths[1:])
    return Preset(
        stem=((stem, 1),),
        first_down=down,
        down_widths=widths,
        backbone=Stages((64, 128, 256, 384, 512), widths, ElanShape(depth, 2, copies=copies), down),
        neck=Stages((128, 256, 384, 512), halves, ElanShape(depth, 1, narrowing=2, copies=copies), down),
        anchors=(
            ((19, 27), (44, 40), (38, 94)),
            ((96, 68), (86, 152), (180, 137)),
            ((140, 301), (303, 264), (238, 542)),
            ((436, 615), (739, 380), (925, 792)),
        ),
        auxiliary=auxiliary,
        space_to_depth=True,
    )


PRESETS = {
    "yolov7": BASE,
    "yolov7-tiny": TINY,
    "yolov7-tiny-silu": replace(TINY, activation=ops.silu),
    "yolov7-x": X,
    "yolov7-w6": four_levels(stem=64, depth=4, down="conv", auxiliary=(320, 640, 960, 1280)),
    "yolov7-e6": four_levels(stem=80, depth=6, down="wide", auxiliary=(320, 640, 960, 1280)),
    "yolov7-d6": four_levels(stem=96, depth=8, down="wide", auxiliary=(384, 768, 1152, 1536)),
    "yolov7-e6e": four_levels(stem=80, depth=6, down="wide", auxiliary=(320, 640, 960, 1280), copies=2),
}
MODELS = tuple(PRESETS)


def space_to_depth(x: Map) -> Map:
    """Move each 2×2 patch into the channels, column by column."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).transpose(0, 1, 3, 4, 2, 5).reshape(n, h // 2, w // 2, 4 * c)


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


class Descent(Block):
    """One level coarser: downsample, join what the new level already has, if anything, and mix."""

    def __init__(self, down: Block, elan: Elan) -> None:
        self.down, self.elan = down, elan

    def __call__(self, x: Map, *beside: Map) -> Map:
        return self.elan(ops.concat([self.down(x), *beside]))


class Ascent(Block):
    """One level finer: upsample, join the backbone's map of that level, and mix."""

    def __init__(self, inputs: int, beside: int, width: int, elan: Elan, conv: MakeConv) -> None:
        self.reduce = conv(inputs, width)
        self.lateral = conv(beside, width)
        self.elan = elan

    def __call__(self, x: Map, beside: Map) -> tuple[Map, Map]:
        """The result, and what the auxiliary head reads: the same, except that E-ELAN gives only its last path."""
        return self.elan.sum_and_last_path(ops.concat([self.lateral(beside), ops.upsample(self.reduce(x))]))


class Backbone(Block):
    def __init__(self, preset: Preset, conv: MakeConv) -> None:
        self.space_to_depth = preset.space_to_depth
        self.stem, self.stages = nnx.List[Block](), nnx.List[Descent]()
        width, stages = 12 if preset.space_to_depth else 3, preset.backbone
        for outputs, stride in preset.stem:
            self.stem.append(conv(width, outputs, 3, stride))
            width = outputs
        for entering, hidden, outputs in zip(preset.down_widths, stages.hidden, stages.outputs, strict=True):
            down = downsampler(stages.down if self.stages else preset.first_down, width, entering, conv)
            self.stages.append(Descent(down, Elan(entering, hidden, outputs, stages.elan, conv)))
            width = outputs

    def __call__(self, x: Map) -> list[Map]:
        """P3 and coarser."""
        x = steps(self.stem, space_to_depth(x) if self.space_to_depth else x)[-1]
        _, _, *levels = steps(self.stages, x)
        return levels


class Neck(Block):
    def __init__(self, preset: Preset, conv: MakeConv) -> None:
        inputs, stages, widths = preset.backbone.outputs[1:], preset.neck, preset.neck.outputs

        def elan(level: int) -> Elan:
            return Elan(2 * widths[level], stages.hidden[level], widths[level], stages.elan, conv)

        self.pyramid = Pyramid(inputs[-1], widths[-1], preset.light_pyramid, conv)
        self.top_down = nnx.List(
            Ascent(widths[level + 1], inputs[level], widths[level], elan(level), conv)
            for level in reversed(range(len(widths) - 1))
        )
        self.bottom_up = nnx.List(
            Descent(downsampler(stages.down, widths[level - 1], widths[level], conv), elan(level))
            for level in range(1, len(widths))
        )

    def __call__(self, levels: list[Map]) -> list[Map]:
        """A map a level for the lead head, and then the same for the auxiliary head."""
        x = self.pyramid(levels[-1])
        halfway, auxiliary = [x], [x]
        for ascent, beside in zip(self.top_down, reversed(levels[:-1]), strict=True):
            x, tap = ascent(x, beside)
            halfway, auxiliary = [x, *halfway], [tap, *auxiliary]
        lead = [x]
        for descent, beside in zip(self.bottom_up, halfway[1:], strict=True):
            lead.append(descent(lead[-1], beside))
        return lead + auxiliary


class Body(Block):
    def __init__(self, preset: Preset, conv: MakeConv) -> None:
        self.backbone, self.neck = Backbone(preset, conv), Neck(preset, conv)

    def __call__(self, images: Map) -> list[Map]:
        return self.neck(self.backbone(images))


def build(spec: ModelSpec) -> Network:
    AnchorHead.Options.parse(spec.options, "options")
    preset = PRESETS[spec.name]
    conv, widths = partial(Conv, activation=preset.activation), preset.neck.outputs
    convs = [RepConv(width, 2 * width) if preset.rep_outputs else conv(width, 2 * width, 3) for width in widths]
    auxiliary = [conv(width, hidden, 3) for width, hidden in zip(widths, preset.auxiliary, strict=False)]
    head = AnchorHead(spec, widths, STRIDES[: len(widths)], preset.anchors, convs, auxiliary)
    stored_as = {"body.": "", "head.levels.": "heads.", "head.auxiliary.": "auxiliary_heads."}
    return Network(Body(preset, conv), head, stored_as)
