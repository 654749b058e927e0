"""The published variants, as arguments to one skeleton. Tuples run from the finest map to the coarsest."""

from dataclasses import dataclass, replace
from typing import Literal

from yolojax.nn import ops
from yolojax.nn.layers import Activation

Widths = tuple[int, ...]
Anchors = tuple[tuple[tuple[int | float, int | float], ...], ...]  # level, anchor, (width, height) in pixels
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
