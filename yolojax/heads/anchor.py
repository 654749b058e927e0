"""The head with anchors, as in YOLOv7 (Wang, Bochkovskiy and Liao, arXiv 2207.02696)."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Int, PRNGKeyArray
from pydantic import Field, PositiveFloat

from yolojax.assign.slots import ANCHORS_PER_CELL, FIRST_CLASS, OBJECTNESS, TUNED_SIDE, Grid, by_slot
from yolojax.base.errors import UserError
from yolojax.base.settings import Settings, Size
from yolojax.heads.autoanchor import diagnose_anchors
from yolojax.heads.interface import Candidates, Diagnosis, Head, ModelSpec
from yolojax.losses import AnchorLoss, Terms, anchor_loss
from yolojax.nn import ops
from yolojax.nn.layers import Block, Conv, RepConv, parameter, projection
from yolojax.nn.ops import Map
from yolojax.objects import Objects

USUAL_ANCHORS = np.array([(10, 13), (16, 30), (33, 23)]) / 8  # in cells
LevelAnchors = Annotated[
    tuple[tuple[PositiveFloat, PositiveFloat], ...], Field(min_length=ANCHORS_PER_CELL, max_length=ANCHORS_PER_CELL)
]


class AnchorOptions(Settings):
    anchors: tuple[LevelAnchors, ...] | None = None  # widths and heights in pixels; by default the published ones
    auxiliary: bool = True  # train with auxiliary heads, which only the four-level models have


class Outputs(NamedTuple):
    """A map of logits a level, finest first."""

    lead: Sequence[Map]
    auxiliary: Sequence[Map] = ()


class Implicit(Block):
    """The paper's implicit knowledge: a learned shift before a projection and a learned scale after it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.shift = parameter(inputs)
        self.scale = parameter(outputs, fill=1.0)

    def initialise(self, rng: np.random.Generator) -> None:
        for weights, mean in ((self.shift, 0), (self.scale, 1)):
            weights.set_value(rng.normal(mean, 0.02, weights.shape).astype(np.float32))

    def absorbed_by(self, conv: Conv) -> tuple[Any, Any]:
        """The kernel and bias of scale · conv(x + shift), as NumPy or JAX arrays, whichever the weights are."""
        kernel, shift, scale = conv.kernel.get_value(), self.shift.get_value(), self.scale.get_value()
        bias = conv.bias.get_value() + (kernel[0, 0] * shift[:, None]).sum(0)
        return kernel * scale[None, None, None], bias * scale


class Level(Block):
    """Channel `a · (5 + classes) + j` holds entry j of anchor a: x, y, width, height, objectness, then the classes."""

    def __init__(self, conv: Conv | RepConv | None, width: int, classes: int, stride: int, *, implicit: bool) -> None:
        self.classes, self.stride = classes, stride
        outputs = ANCHORS_PER_CELL * (FIRST_CLASS + classes)
        self.conv = nnx.data(conv)
        self.predict = projection(width, outputs)
        self.implicit = nnx.data(Implicit(width, outputs) if implicit else None)

    def __call__(self, x: Map) -> Map:
        x = x if self.conv is None else self.conv(x)
        if self.implicit is None:
            return self.predict(x)
        # Changing the weights is far cheaper than two more passes over the maps, in training too.
        kernel, bias = self.implicit.absorbed_by(self.predict)
        return ops.add_bias(ops.convolve(x, kernel), bias)

    def initialise(self, rng: np.random.Generator) -> None:
        """Start by expecting eight objects a level, and every class equally."""
        prior = np.zeros(FIRST_CLASS + self.classes, np.float32)
        prior[OBJECTNESS] = np.log(8 / (TUNED_SIDE / self.stride) ** 2)
        prior[FIRST_CLASS:] = np.log(0.6 / (self.classes - 0.99))
        self.predict.bias.set_value(self.predict.bias.get_value() + np.tile(prior, ANCHORS_PER_CELL))

    def fold(self) -> None:
        if self.implicit is not None:
            self.predict.kernel, self.predict.bias = map(nnx.Param, self.implicit.absorbed_by(self.predict))
            self.implicit = nnx.data(None)


class AnchorHead(Head):
    """Each cell of each map predicts a box, an objectness and class scores for each of three anchors.

    Args:
        spec, widths, strides: As for every `Head`.
        anchors: For each map, three widths and heights in pixels, unless `options.anchors` sets them. By default they
            are one to four cells wide. Training refits them if they do not suit the data.
        convs: For each map, a layer to apply first, which doubles its width.
        auxiliary: The layers of an auxiliary head, for which the body returns a second map a level, after the others.
    """

    Options, LossSettings = AnchorOptions, AnchorLoss
    evaluation_iou = 0.65

    def __init__(
        self,
        spec: ModelSpec,
        widths: Sequence[int],
        strides: Sequence[int],
        anchors: Any = None,
        convs: Sequence[Conv | RepConv] = (),
        auxiliary: Sequence[Conv] = (),
    ) -> None:
        super().__init__(spec, widths, strides)
        anchors = [USUAL_ANCHORS * stride for stride in strides] if anchors is None else anchors
        self.anchors: Any = AnchorOptions.parse({"anchors": anchors}).anchors
        self.anchors = self.anchors if self.options.anchors is None else self.options.anchors
        if len(self.anchors) != len(widths):
            raise UserError(f"setting 'options.anchors' has {len(self.anchors)} levels; {spec.name} has {len(widths)}")
        self.levels = nnx.List(
            Level(conv, 2 * width if conv else width, self.classes, stride, implicit=True)
            for conv, width, stride in zip_longest(convs, widths, strides)
        )
        self.auxiliary = nnx.List(
            Level(conv, conv.kernel.shape[-1], self.classes, stride, implicit=False)
            for conv, stride in zip(auxiliary, strides, strict=False)
            if self.options.auxiliary
        )

    def __call__(self, maps: Sequence[Map], key: PRNGKeyArray | None = None) -> Outputs:
        logits = [level(x) for level, x in zip([*self.levels, *self.auxiliary], maps, strict=False)]
        return Outputs(logits[: len(self.levels)], logits[len(self.levels) :])

    def loss(self, outputs: Outputs, objects: Objects, settings: AnchorLoss) -> Terms:
        grid, auxiliary = Grid(outputs.lead, self.anchors, self.strides), outputs.auxiliary
        return anchor_loss(by_slot(outputs.lead), by_slot(auxiliary) if auxiliary else None, objects, grid, settings)

    def decode(self, outputs: Outputs) -> Candidates:
        logits, places = (
            by_slot(outputs.lead).astype(jnp.float32),
            Grid(outputs.lead, self.anchors, self.strides).places(),
        )
        boxes = jax.vmap(lambda image: places.to_pixels(places.predicted(image)))(logits)
        objectness, classes = jax.nn.sigmoid(logits[..., OBJECTNESS:FIRST_CLASS]), logits[..., FIRST_CLASS:]
        # With one class, its logit is never trained.
        return Candidates(boxes, objectness if classes.shape[-1] == 1 else objectness * jax.nn.sigmoid(classes))

    def fold(self) -> None:
        self.auxiliary = nnx.List()

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        corners = np.concatenate([np.empty((0, 4), np.float32), *boxes])
        return diagnose_anchors(corners[:, 2:] - corners[:, :2], self.anchors)

    def class_columns(self) -> list[tuple[nnx.Param, Int[np.ndarray, "c _k"]]]:
        columns = np.arange(ANCHORS_PER_CELL * (FIRST_CLASS + self.classes)).reshape(ANCHORS_PER_CELL, -1)
        last = [(level.predict, level.implicit) for level in (*self.levels, *self.auxiliary)]
        weights = [each for conv, _ in last for each in (conv.kernel, conv.bias)]
        weights += [implicit.scale for _, implicit in last if implicit]
        return [(each, columns[:, FIRST_CLASS:].T) for each in weights]
