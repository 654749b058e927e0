"""JAX's primitives as ONNX nodes. A rule takes the graph, the result's shape, the operands and the parameters."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from yolojax.base.errors import UserError
from yolojax.exporting.onnx_graph import Axes, Graph, Operand, Shape, Value, long_axes


class Unsupported(UserError):
    def __init__(self, what: str) -> None:
        super().__init__(f"this network uses {what}, which the ONNX export cannot translate; try --format stablehlo")


def elementwise(operator: str, graph: Graph, shape: Shape, /, *operands: Operand, **_: Any) -> Value:
    largest = max((x for x in operands if isinstance(x, Value)), key=lambda x: math.prod(x.shape))
    order = tuple(dict.fromkeys(largest.order + long_axes(shape)))
    return Value(graph.node(operator, *(graph.aligned(x, order) for x in operands)), shape, order)


def _select(graph: Graph, shape: Shape, /, condition: Operand, if_false: Operand, if_true: Operand) -> Value:
    return elementwise("Where", graph, shape, condition, if_true, if_false)


def _power(graph: Graph, shape: Shape, /, x: Value, *, y: int) -> Value:
    return elementwise("Pow", graph, shape, x, np.array(y, np.float32))


def _convert(graph: Graph, shape: Shape, /, x: Value, *, new_dtype: np.dtype, **_: Any) -> Value:
    return Value(graph.node("Cast", x.name, to=onnx.helper.np_dtype_to_tensor_dtype(new_dtype)), shape, x.order)


def _reduce(operator: str, graph: Graph, shape: Shape, /, x: Value, *, axes: Axes, **_: Any) -> Value:
    kept = _other_axes(x, axes)
    x = graph.having(x, axes if set(kept) & set(x.order) else (*axes, *kept[:1]))  # see `Graph.reshaped`
    name = graph.node(operator, x.name, [x.position(axis) for axis in axes], keepdims=0)
    return Value(name, shape, tuple(kept.index(axis) for axis in x.order if axis in kept))


def _reshape(graph: Graph, shape: Shape, /, x: Value, **_: Any) -> Value:
    return graph.reshaped(x, shape)


def _transpose(graph: Graph, shape: Shape, /, x: Value, *, permutation: Axes) -> Value:
    """Only the axes' numbers change."""
    return Value(x.name, shape, tuple(permutation.index(axis) for axis in x.order))


def _broadcast(graph: Graph, shape: Shape, /, x: Value, *, broadcast_dimensions: Axes, **_: Any) -> Value:
    if math.prod(shape) == math.prod(x.shape):
        return graph.reshaped(x, shape)
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.having(graph.reshaped(x, tuple(lengths.get(axis, 1) for axis in range(len(shape)))), long_axes(shape))
    return Value(graph.node("Expand", x.name, [1, *(shape[axis] for axis in x.order)]), shape, x.order)


def _slice(
    graph: Graph, shape: Shape, /, x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None = None
) -> Value:
    axes = [axis for axis in x.order if shape[axis] != x.shape[axis]]
    if not axes:
        return x
    starts, ends, steps = (
        [each[axis] for axis in axes] for each in (start_indices, limit_indices, strides or (1,) * len(shape))
    )
    return Value(graph.node("Slice", x.name, starts, ends, [x.position(axis) for axis in axes], steps), shape, x.order)


def _split(graph: Graph, shape: Shape, /, x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    x, pieces = graph.having(x, [axis]), []
    for size, end in zip(sizes, np.cumsum(sizes), strict=True):
        name = graph.node("Slice", x.name, [end - size], [end], [x.position(axis)])
        pieces.append(Value(name, (*shape[:axis], int(size), *shape[axis + 1 :]), x.order))
    return pieces


def _concatenate(graph: Graph, shape: Shape, /, *operands: Operand, dimension: int) -> Value:
    first = graph.having(graph.batched(operands[0]), [dimension])
    names = [graph.arranged(graph.batched(x), first.order).name for x in operands[1:]]
    return Value(graph.node("Concat", first.name, *names, axis=first.position(dimension)), shape, first.order)


def _pad(graph: Graph, shape: Shape, /, x: Value, fill: np.ndarray, *, padding_config: Sequence[Shape]) -> Value:
    x = graph.having(x, long_axes(shape))
    before, after, between = zip(*(padding_config[axis] for axis in x.order), strict=True)
    if any(between):
        raise Unsupported("interior padding")
    return Value(graph.node("Pad", x.name, [0, *before, 0, *after], fill), shape, x.order)


def _convolve(graph: Graph, shape: Shape, /, x: Value, kernel: np.ndarray, **parameters: Any) -> Value:
    numbers = parameters["dimension_numbers"]
    if not x.is_map or {numbers.lhs_spec, numbers.out_spec} != {(0, 3, 1, 2)} or max(parameters["lhs_dilation"]) > 1:
        raise Unsupported("a convolution that is transposed, or not NHWC")
    return graph.on_map(
        "Conv",
        x,
        shape,
        kernel.transpose(numbers.rhs_spec),
        kernel_shape=[kernel.shape[axis] for axis in numbers.rhs_spec[2:]],  # optional, but OpenCV 4 needs it
        strides=parameters["window_strides"],
        pads=_pads(parameters["padding"]),
        dilations=parameters["rhs_dilation"],
        group=parameters["feature_group_count"],
    )


def _max_pool(graph: Graph, shape: Shape, /, x: Value, **parameters: Any) -> Value:
    window, strides, padding = (parameters[key][1:3] for key in ("window_dimensions", "window_strides", "padding"))
    return graph.on_map("MaxPool", x, shape, kernel_shape=window, strides=strides, pads=_pads(padding))


def _pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    before, after = zip(*padding, strict=True)
    return [*before, *after]


def _dot(graph: Graph, shape: Shape, /, left: Operand, right: Operand, *, dimension_numbers: Any, **_: Any) -> Value:
    summed, shared = dimension_numbers
    left_stack = _matrices(graph, left, shared[0], _other_axes(left, summed[0] + shared[0]), summed[0])
    right_stack = _matrices(graph, right, shared[1], summed[1], _other_axes(right, summed[1] + shared[1]))
    name = graph.node("Reshape", graph.node("MatMul", left_stack, right_stack), [0, *shape])
    return Value(name, shape, tuple(range(len(shape))))


def _other_axes(x: Operand, axes: Axes) -> Axes:
    return tuple(axis for axis in range(len(x.shape)) if axis not in axes)


def _matrices(graph: Graph, x: Operand, stacked: Axes, rows: Axes, columns: Axes) -> str | np.ndarray:
    lengths = [math.prod(x.shape[axis] for axis in group) for group in (*zip(stacked), rows, columns)]
    moved = graph.aligned(x, stacked + rows + columns)
    return graph.node("Reshape", moved, [0, *lengths]) if isinstance(moved, str) else moved.reshape(lengths)


def _unchanged(graph: Graph, shape: Shape, /, *operands: Operand, **_: Any) -> list[Operand]:
    return list(operands)


ELEMENTWISE = {
    **{name: name.capitalize() for name in ("add", "sub", "mul", "div", "max", "min", "neg", "exp", "sqrt", "tanh")},
    **{"logistic": "Sigmoid", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"},
}
RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, operator) for name, operator in ELEMENTWISE.items()},
    **dict.fromkeys(("stop_gradient", "copy", "optimization_barrier"), _unchanged),
    "select_n": _select,
    "integer_pow": _power,
    "square": partial(_power, y=2),
    "convert_element_type": _convert,
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "pad": _pad,
    "conv_general_dilated": _convolve,
    "reduce_window_max": _max_pool,
    "dot_general": _dot,
}
