"""An ONNX graph under construction, and how a jaxpr's arrays lie in it.

The jaxpr is for one image. In the graph, each array that depends on the image has the batch axis first, and then its
own axes in whatever order its last operation left them. So maps stay channels-first from one convolution to the next,
though the jaxpr calls them NHWC. Arrays that do not depend on the image stay in NumPy until a node needs them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

Axes = tuple[int, ...]
Shape = tuple[int, ...]

INPUT = "images"
CHANNELS_FIRST = (3, 1, 2)  # the order of a map whose shape is (1, h, w, c)


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    shape: Shape  # as in the jaxpr
    order: Axes  # the axes that follow the batch in the graph; those of length 1 may be missing
    primitive: str = ""  # what made it, and from what
    operands: tuple["Operand", ...] = field(default=(), repr=False)
    reshaped_from: Value | None = field(default=None, repr=False)  # the same numbers, before any reshaping

    @property
    def is_map(self) -> bool:
        return len(self.shape) == 4 and self.shape[0] == 1

    def position(self, axis: int) -> int:
        return 1 + self.order.index(axis)


Operand = Value | np.ndarray


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def node(self, operator: str, *inputs: str | np.ndarray | Sequence[int], **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = f"{operator}_{len(self._nodes)}"
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self._nodes.append(onnx.helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _constant(self, array: np.ndarray | Sequence[int]) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = array if isinstance(array, np.ndarray) else np.array(array, np.int64)
        return name

    def on_map(self, operator: str, x: Value, shape: Shape, *inputs: str | np.ndarray, **attributes: Any) -> Value:
        """Apply an operator that takes and gives NCHW."""
        name = self.node(operator, self.arranged(x, CHANNELS_FIRST).name, *inputs, **attributes)
        return Value(name, shape, CHANNELS_FIRST)

    def arranged(self, x: Value, order: Axes) -> Value:
        """`x` with its axes in `order`."""
        moves = [x.position(axis) for axis in order if axis in x.order]
        moves += [x.position(axis) for axis in x.order if axis not in order]
        name = x.name if moves == sorted(moves) else self.node("Transpose", x.name, perm=[0, *moves])
        if set(order) != set(x.order):
            name = self.node("Reshape", name, [0, *(x.shape[axis] for axis in order)])
        return replace(x, name=name, order=order)

    def having(self, x: Value, axes: Sequence[int]) -> Value:
        """`x` with `axes` present in the graph, and moved as little as can be."""
        return self.arranged(x, (*x.order, *(axis for axis in axes if axis not in x.order)))

    def aligned(self, x: Operand, order: Axes) -> str | np.ndarray:
        """A node's input that broadcasts against values in `order`."""
        if not x.shape and isinstance(x, np.ndarray):
            return x
        if isinstance(x, Value):
            return self.arranged(x if x.shape else self.reshaped(x, (1,) * (max(order, default=0) + 1)), order).name
        return np.moveaxis(x, order, range(len(order))).reshape([x.shape[axis] for axis in order])

    def reshaped(self, x: Value, shape: Shape) -> Value:
        x = x.reshaped_from or x
        if shape == x.shape:
            return x
        before, after = long_axes(x.shape), long_axes(shape)
        if [x.shape[axis] for axis in before] == [shape[axis] for axis in after] and set(x.order) == set(before):
            return Value(x.name, shape, tuple(after[before.index(axis)] for axis in x.order), reshaped_from=x)
        rows = self.arranged(x, tuple(sorted(x.order))).name
        if shape and not after:  # OpenCV 4 loses the batch axis of an array that has no other
            after = (0,)
        return Value(self.node("Reshape", rows, [0, *(shape[axis] for axis in after)]), shape, after, reshaped_from=x)

    def batched(self, x: Operand) -> Value:
        """A constant becomes a value by adding a zero for each image. OpenCV 4 cannot follow a `Shape` of the batch."""
        if isinstance(x, Value):
            return x
        pixel = self.node("Slice", INPUT, [0, 0, 0], [1, 1, 1], [1, 2, 3])
        zeros = self.node("Mul", self.node("Reshape", pixel, [0, *(1,) * x.ndim]), np.array(0, np.float32))
        return Value(self.node("Add", zeros, x[None]), x.shape, tuple(range(x.ndim)))

    def needed_for(self, outputs: Sequence[str]) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """The nodes and constants that `outputs` depend on."""
        needed = set(outputs)
        for node in reversed(self._nodes):
            if node.name in needed:
                needed.update(node.input)
        constants = [onnx.numpy_helper.from_array(a, name) for name, a in self._constants.items() if name in needed]
        return [node for node in self._nodes if node.name in needed], constants


def long_axes(shape: Shape) -> Axes:
    return tuple(axis for axis, length in enumerate(shape) if length != 1)
