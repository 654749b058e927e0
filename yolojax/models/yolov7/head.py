"""From one level's features to the logits of its anchors."""

from typing import Any

import numpy as np
from flax import nnx
from jaxtyping import Int

from yolojax.models.yolov7.grid import ANCHORS_PER_CELL, FIRST_CLASS, OBJECTNESS, TUNED_SIDE
from yolojax.nn import ops
from yolojax.nn.layers import Block, Conv, RepConv, parameter, projection
from yolojax.nn.ops import Map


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
        assert conv.bias is not None
        kernel, shift, scale = conv.kernel.get_value(), self.shift.get_value(), self.scale.get_value()
        bias = conv.bias.get_value() + (kernel[0, 0] * shift[:, None]).sum(0)
        return kernel * scale[None, None, None], bias * scale


class Head(Block):
    """Channel `a · (5 + classes) + j` holds entry j of anchor a: x, y, width, height, objectness, then the classes."""

    def __init__(self, conv: Conv | RepConv, width: int, classes: int, stride: int, *, implicit: bool) -> None:
        self.classes, self.stride = classes, stride
        outputs = ANCHORS_PER_CELL * (FIRST_CLASS + classes)
        self.conv = conv
        self.predict = projection(width, outputs)
        self.implicit = nnx.data(Implicit(width, outputs) if implicit else None)

    def __call__(self, x: Map) -> Map:
        x = self.conv(x)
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
        assert self.predict.bias is not None
        self.predict.bias.set_value(self.predict.bias.get_value() + np.tile(prior, ANCHORS_PER_CELL))

    def fold(self) -> None:
        if self.implicit is not None:
            self.predict.kernel, self.predict.bias = map(nnx.Param, self.implicit.absorbed_by(self.predict))
            self.implicit = nnx.data(None)

    def class_columns(self) -> dict[str, Int[np.ndarray, "c a"]]:
        columns = np.arange(self.predict.kernel.shape[-1]).reshape(ANCHORS_PER_CELL, -1)[:, FIRST_CLASS:].T
        names = ["predict.kernel", "predict.bias"] + ([] if self.implicit is None else ["implicit.scale"])
        return dict.fromkeys(names, columns)
