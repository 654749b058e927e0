"""The table of YOLOv9, GELAN and YOLOv8 models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from yolojax.models.yolov9.blocks import AConv, ADown, Bottleneck, CspUnit, Stage, strided_conv
from yolojax.nn.layers import Block, Conv


@dataclass(frozen=True)
class Preset:
    """Level l is the map of stride 2^l."""

    down: Callable[[int, int], Block]  # the downsampler into levels 3, 4 and 5
    widths: tuple[int, ...]  # of the backbone on entering levels 1 to 5
    backbone: tuple[Stage, ...]  # levels 2 to 5
    pyramid_width: int
    neck: tuple[Stage, ...]  # levels 3 to 5; level 4 has one of its shape in each direction
    neck_down_widths: tuple[int, ...]  # on the way up, into levels 4 and 5
    two_backbones: bool = False
    auxiliary: Literal["top_down", "backbone"] | None = None  # what feeds PGI's head
    style: Literal["v9", "v8"] = "v9"


def gelan(depth: int, *shapes: tuple[int, int]) -> tuple[Stage, ...]:
    """A stage for each (width, hidden width)."""
    return tuple(Stage(width, hidden, (partial(CspUnit, depth=depth),) * 2) for width, hidden in shapes)


def plain(width: int) -> Stage:
    return Stage(width, width // 2, (lambda hidden: Conv(hidden, hidden, 3),) * 2)


def yolov8(depth: int, *widths: int) -> Preset:
    def c2f(width: int, depth: int, shortcut: bool) -> Stage:
        return Stage(width, width // 2, (partial(Bottleneck, shortcut=shortcut),) * depth)

    return Preset(
        down=strided_conv,
        widths=widths,
        backbone=tuple(c2f(width, depth * times, True) for width, times in zip(widths[1:], (1, 2, 2, 1), strict=True)),
        pyramid_width=widths[4],
        neck=tuple(c2f(width, depth, False) for width in widths[2:]),
        neck_down_widths=widths[2:4],
        style="v8",
    )


YOLOV9 = {
    "t": Preset(
        down=AConv,
        widths=(16, 32, 64, 96, 128),
        backbone=(plain(32), *gelan(3, (64, 32), (96, 48), (128, 64))),
        pyramid_width=128,
        neck=gelan(3, (64, 32), (96, 48), (128, 64)),
        neck_down_widths=(48, 64),
        auxiliary="top_down",
    ),
    "s": Preset(
        down=AConv,
        widths=(32, 64, 128, 192, 256),
        backbone=(plain(64), *gelan(3, (128, 64), (192, 96), (256, 128))),
        pyramid_width=256,
        neck=gelan(3, (128, 64), (192, 96), (256, 128)),
        neck_down_widths=(96, 128),
        auxiliary="top_down",
    ),
    "m": Preset(
        down=AConv,
        widths=(32, 64, 240, 360, 480),
        backbone=gelan(1, (128, 64), (240, 120), (360, 180), (480, 240)),
        pyramid_width=480,
        neck=gelan(1, (240, 120), (360, 180), (480, 240)),
        neck_down_widths=(184, 240),
        auxiliary="backbone",
    ),
    "c": Preset(
        down=ADown,
        widths=(64, 128, 256, 512, 512),
        backbone=gelan(1, (256, 64), (512, 128), (512, 256), (512, 256)),
        pyramid_width=512,
        neck=gelan(1, (256, 128), (512, 256), (512, 256)),
        neck_down_widths=(256, 512),
        auxiliary="backbone",
    ),
    "e": Preset(
        down=ADown,
        widths=(64, 128, 256, 512, 1024),
        backbone=gelan(2, (256, 64), (512, 128), (1024, 256), (1024, 256)),
        pyramid_width=512,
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
