"""The parts put together: backbone, neck and head, and for training YOLOv9's auxiliary branch."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field, PositiveInt

from yolojax.base.settings import Settings
from yolojax.models.family import Candidates, Diagnosis, ModelSpec, Network, Size, Terms
from yolojax.models.yolov9.head import STRIDES, Head, HeadOutputs, HeadShape, boxes_in_cells
from yolojax.models.yolov9.loss import LossSettings, detection_loss
from yolojax.models.yolov9.parts import Backbone, BottomUp, LinkedBackbone, TopDown
from yolojax.models.yolov9.presets import PRESETS, Preset
from yolojax.nn.arrays import variables
from yolojax.nn.layers import Block
from yolojax.nn.ops import Map
from yolojax.objects import Objects


class Options(Settings):
    """The heads' towers. None is the model's own rule; a model without an auxiliary head ignores `aux_*`."""

    box_width: PositiveInt | None = None
    class_width: PositiveInt | None = None
    aux_box_width: PositiveInt | None = None
    aux_class_width: PositiveInt | None = None
    box_groups: Annotated[int, Field(ge=1, le=4)] | None = None  # in both heads


class Outputs(NamedTuple):
    lead: HeadOutputs
    aux: HeadOutputs | None = None


def head_shape(
    preset: Preset, finest: int, classes: int, box_width: int | None, class_width: int | None, groups: int | None
) -> HeadShape:
    """Fill in what the options leave open, for a head whose finest map has the width `finest`."""
    if preset.style == "v8":
        least_class_width, own_groups, box_bias = min(classes, 100), 1, 2.0
    else:
        least_class_width, own_groups, box_bias = min(2 * classes, 128), 4, 1.0
    return HeadShape(
        box_width or max(finest // 4, 64), class_width or max(finest, least_class_width), groups or own_groups, box_bias
    )


class Auxiliary(Block):
    """Programmable gradient information (PGI): a second head, whose loss reaches the backbone by a shorter way."""

    def __init__(self, preset: Preset, classes: int, options: Options) -> None:
        self.body = TopDown(preset) if preset.auxiliary == "top_down" else LinkedBackbone(preset, first_level=3)
        widths = self.body.widths[-3:]
        chosen = options.aux_box_width, options.aux_class_width, options.box_groups
        self.head = Head(widths, classes, head_shape(preset, widths[0], classes, *chosen))

    def __call__(self, images: Map, maps: Sequence[Map]) -> HeadOutputs:
        return self.head(self.body(maps) if isinstance(self.body, TopDown) else self.body(images, maps)[-3:])


class YOLOv9(Network):
    models = tuple(PRESETS)
    Options = Options
    LossSettings = LossSettings

    def __init__(self, spec: ModelSpec) -> None:
        preset, options, classes = PRESETS[spec.name], Options.parse(spec.options, "options"), len(spec.classes)
        self.stride = STRIDES[-1]
        self.backbone = Backbone(preset)
        self.linked = nnx.data(LinkedBackbone(preset, first_level=1) if preset.two_backbones else None)
        self.top_down = TopDown(preset)
        self.bottom_up = BottomUp(preset)
        widths = self.bottom_up.widths
        chosen = options.box_width, options.class_width, options.box_groups
        self.head = Head(widths, classes, head_shape(preset, widths[0], classes, *chosen))
        self.aux = nnx.data(Auxiliary(preset, classes, options) if preset.auxiliary else None)

    def __call__(self, images: Float[Array, "n h w 3"], key: PRNGKeyArray | None = None) -> Outputs:
        images = images / 255
        maps = self.backbone(images)
        aux = None if self.aux is None else self.aux(images, maps)
        if self.linked is not None:
            maps = self.linked(images, maps)
        return Outputs(self.head(self.bottom_up(self.top_down(maps))), aux)

    def fold(self) -> None:
        self.aux = nnx.data(None)

    def loss(self, outputs: Outputs, objects: Objects, settings: LossSettings) -> Terms:  # type: ignore[valid-type]
        return detection_loss([head for head in outputs if head is not None], objects, settings)

    def decode(self, outputs: Outputs) -> Candidates:
        grid = outputs.lead.grid()
        edge_logits, class_logits = outputs.lead.by_position()
        boxes = jax.vmap(lambda logits: boxes_in_cells(logits, grid) * grid.strides)(edge_logits)
        return Candidates(boxes, jax.nn.sigmoid(class_logits.astype(np.float32)))

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        thin = sum(int(((each[:, 2:] - each[:, :2]).min(-1) < STRIDES[0]).sum()) for each in boxes)
        share = thin / max(sum(map(len, boxes)), 1)
        note = (
            f"{share:.0%} of the objects have a side under {STRIDES[0]} pixels and can fall between the head's "
            "positions. loss.small_objects=true trains on them even so, and a larger --size helps more."
        )
        return Diagnosis({}, [note] if share >= 0.01 else [], {"thinner_than_stride": share})

    def class_columns(self) -> dict[str, Int[np.ndarray, "c _k"]]:
        return {
            name: np.arange(array.shape[-1])[:, None]
            for name, array in variables(self).items()
            if ".class_towers." in name and ".logits." in name
        }
