"""Backbones and necks. Each returns its maps from fine to coarse, and lists their `widths`."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import jax.numpy as jnp
from flax import nnx

from yolojax.models.yolov9.blocks import Elan, PoolPyramid, strided_conv
from yolojax.models.yolov9.presets import Preset
from yolojax.nn import ops
from yolojax.nn.layers import Block, projection
from yolojax.nn.ops import Map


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
        stage3, stage4, _ = preset.neck
        self.widths = (stage3.width, stage4.width, preset.pyramid_width)
        self.pyramid = PoolPyramid(inputs5, preset.pyramid_width)
        self.stage4 = Elan(preset.pyramid_width + inputs4, stage4)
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
        self.stage5 = Elan(into5 + preset.pyramid_width, stage5)

    def __call__(self, maps: Sequence[Map]) -> list[Map]:
        x3, x4, x5 = maps
        x4 = self.stage4(ops.concat([self.down4(x3), x4]))
        x5 = self.stage5(ops.concat([self.down5(x4), x5]))
        return [x3, x4, x5]
