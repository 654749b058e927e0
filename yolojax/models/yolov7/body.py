"""From an image to one feature map a level: the backbone, then the neck's top-down and bottom-up passes."""

from flax import nnx

from yolojax.models.yolov7.blocks import Elan, MakeConv, Pyramid, downsampler, space_to_depth, steps
from yolojax.models.yolov7.presets import Preset
from yolojax.nn import ops
from yolojax.nn.layers import Block
from yolojax.nn.ops import Map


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

    def __call__(self, levels: list[Map]) -> tuple[list[Map], list[Map]]:
        """The features for the lead head and for the auxiliary head, finest first."""
        x = self.pyramid(levels[-1])
        halfway, auxiliary = [x], [x]
        for ascent, beside in zip(self.top_down, reversed(levels[:-1]), strict=True):
            x, tap = ascent(x, beside)
            halfway, auxiliary = [x, *halfway], [tap, *auxiliary]
        lead = [x]
        for descent, beside in zip(self.bottom_up, halfway[1:], strict=True):
            lead.append(descent(lead[-1], beside))
        return lead, auxiliary
