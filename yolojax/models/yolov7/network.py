"""The YOLOv7 family, as the rest of the project sees it."""

from functools import partial
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field, PositiveFloat

from yolojax.base.errors import UserError
from yolojax.base.settings import Settings
from yolojax.models.family import Candidates, Diagnosis, ModelSpec, Network, Size, Terms
from yolojax.models.yolov7.anchors import diagnose_anchors
from yolojax.models.yolov7.body import Backbone, Neck
from yolojax.models.yolov7.grid import ANCHORS_PER_CELL, FIRST_CLASS, OBJECTNESS, STRIDES, Grid, by_slot
from yolojax.models.yolov7.head import Head
from yolojax.models.yolov7.loss import LossSettings, Outputs, detection_loss
from yolojax.models.yolov7.presets import PRESETS
from yolojax.nn.layers import Conv, RepConv
from yolojax.objects import Objects

LevelAnchors = Annotated[
    tuple[tuple[PositiveFloat, PositiveFloat], ...], Field(min_length=ANCHORS_PER_CELL, max_length=ANCHORS_PER_CELL)
]


class Options(Settings):
    anchors: tuple[LevelAnchors, ...] | None = None  # widths and heights in pixels; by default the published ones
    auxiliary: bool = True  # train with auxiliary heads, which only the four-level models have


class YOLOv7(Network):
    models = tuple(PRESETS)
    Options = Options
    LossSettings = LossSettings
    evaluation_iou = 0.65

    def __init__(self, spec: ModelSpec) -> None:
        preset, options, classes = PRESETS[spec.name], Options.parse(spec.options, "options"), len(spec.classes)
        widths = preset.neck.outputs
        self.anchors = preset.anchors if options.anchors is None else options.anchors
        if len(self.anchors) != len(widths):
            raise UserError(f"setting 'options.anchors' has {len(self.anchors)} levels; {spec.name} has {len(widths)}")
        self.stride = STRIDES[len(widths) - 1]

        conv = partial(Conv, activation=preset.activation)
        self.backbone, self.neck = Backbone(preset, conv), Neck(preset, conv)
        output_conv = RepConv if preset.rep_outputs else partial(conv, size=3)
        self.heads = nnx.List(
            Head(output_conv(width, 2 * width), 2 * width, classes, stride, implicit=True)
            for width, stride in zip(widths, STRIDES, strict=False)
        )
        self.auxiliary_heads = nnx.List(
            Head(conv(width, hidden, 3), hidden, classes, stride, implicit=False)
            for width, hidden, stride in zip(widths, preset.auxiliary, STRIDES, strict=False)
            if options.auxiliary
        )

    def __call__(self, images: Float[Array, "n h w 3"], key: PRNGKeyArray | None = None) -> Outputs:
        lead, auxiliary = self.neck(self.backbone(images / 255))
        return Outputs(
            [head(x) for head, x in zip(self.heads, lead, strict=True)],
            [head(x) for head, x in zip(self.auxiliary_heads, auxiliary, strict=False)],
        )

    def loss(self, outputs: Outputs, objects: Objects, settings: Any) -> Terms:
        return detection_loss(outputs, objects, self.anchors, settings)

    def decode(self, outputs: Outputs) -> Candidates:
        logits, places = by_slot(outputs.lead).astype(jnp.float32), Grid(outputs.lead, self.anchors).places()
        boxes = jax.vmap(lambda image: places.to_pixels(places.predicted(image)))(logits)
        objectness, classes = jax.nn.sigmoid(logits[..., OBJECTNESS:FIRST_CLASS]), logits[..., FIRST_CLASS:]
        # With one class, its logit is never trained.
        return Candidates(boxes, objectness if classes.shape[-1] == 1 else objectness * jax.nn.sigmoid(classes))

    def fold(self) -> None:
        self.auxiliary_heads = nnx.List()

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        corners = np.concatenate([np.empty((0, 4), np.float32), *boxes])
        return diagnose_anchors(corners[:, 2:] - corners[:, :2], self.anchors)

    def class_columns(self) -> dict[str, Int[np.ndarray, "c _k"]]:
        return {
            f"{group}.{level}.{name}": columns
            for group, heads in (("heads", self.heads), ("auxiliary_heads", self.auxiliary_heads))
            for level, head in enumerate(heads)
            for name, columns in head.class_columns().items()
        }
