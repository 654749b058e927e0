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


def _reshape(graph: Graph, shape: Shape, /, x: Value, *, dimensions: Axes | None = None, **_: Any) -> Value:
    if dimensions:
        x = _transpose(graph, tuple(x.shape[axis] for axis in dimensions), x, permutation=dimensions)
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
    for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True):
        name = graph.node("Slice", x.name, [end - size], [end], [x.position(axis)])
        pieces.append(Value(name, (*shape[:axis], int(size), *shape[axis + 1 :]), x.order))
    return pieces


def _reverse(graph: Graph, shape: Shape, /, x: Value, *, dimensions: Axes) -> Value:
    x, ones = graph.having(x, dimensions), np.ones(len(dimensions), np.int64)
    axes = [x.position(axis) for axis in dimensions]
    return Value(graph.node("Slice", x.name, -ones, -ones - max(shape), axes, -ones), shape, x.order)


def _gather(graph: Graph, shape: Shape, /, x: Value, at: Operand, *, dimension_numbers: Any, **_: Any) -> Value:
    axis, *more = dimension_numbers.start_index_map
    along_one = not more and dimension_numbers.offset_dims == _other_axes(x, (axis,))
    if along_one and isinstance(at, np.ndarray) and np.isin(at, range(x.shape[axis])).all():
        x = graph.having(x, [axis])
        if shape == (*x.shape[:axis], at.size, *x.shape[axis + 1 :]):
            return Value(graph.node("Gather", x.name, at.ravel().tolist(), axis=x.position(axis)), shape, x.order)
    raise Unsupported("a 'gather' other than of fixed places along one axis")


def _concatenate(graph: Graph, shape: Shape, /, *operands: Operand, dimension: int) -> Value:
    first = graph.having(graph.batched(operands[0]), [dimension])
    names = [graph.arranged(graph.batched(x), first.order).name for x in operands[1:]]
    return Value(graph.node("Concat", first.name, *names, axis=first.position(dimension)), shape, first.order)


def _pad(graph: Graph, shape: Shape, /, x: Value, fill: np.ndarray, *, padding_config: Sequence[Shape]) -> Value:
    x = graph.having(x, long_axes(shape))
    before, after, between = zip(*(padding_config[axis] for axis in x.order), strict=True)
    if any(between) or isinstance(fill, Value):
        raise Unsupported("padding that is interior, or not constant")
    return Value(graph.node("Pad", x.name, [0, *before, 0, *after], fill), shape, x.order)


def _convolve(graph: Graph, shape: Shape, /, x: Value, kernel: np.ndarray, **parameters: Any) -> Value:
    numbers, strides, spread = (parameters[key] for key in ("dimension_numbers", "window_strides", "lhs_dilation"))
    if isinstance(kernel, Value) or {numbers.lhs_spec, numbers.out_spec} != {(0, 3, 1, 2)} or not x.is_map:
        raise Unsupported("a convolution other than of one NHWC map with a fixed kernel")
    kernel, groups = kernel.transpose(numbers.rhs_spec), parameters["feature_group_count"]
    window = {"kernel_shape": kernel.shape[2:], "dilations": parameters["rhs_dilation"]}  # OpenCV 4 needs the first
    pads = np.ravel(parameters["padding"], "F").tolist()
    if max(spread) == 1 and min(pads) >= 0:
        return graph.on_map("Conv", x, shape, kernel, strides=strides, pads=pads, group=groups, **window)
    if max(*strides, groups) > 1:
        raise Unsupported("a convolution with strides or groups that is transposed, or has negative padding")
    # ONNX pads a transposed convolution by all of its kernel's reach, and what differs from that is put right after.
    reach = (np.array(kernel.shape[2:]) - 1) * window["dilations"]
    full = (1, *((np.array(x.shape[1:3]) - 1) * spread + 1 + reach).tolist(), shape[3])
    y = graph.on_map("ConvTranspose", x, full, kernel.swapaxes(0, 1)[..., ::-1, ::-1], strides=spread, **window)
    margins = np.pad(parameters["padding"] - reach[:, None], [(1, 1), (0, 1)])
    return _pad(graph, shape, y, np.zeros((), kernel.dtype), padding_config=margins.tolist()) if margins.any() else y


def _pool(operator: str, graph: Graph, shape: Shape, /, x: Value, **parameters: Any) -> Value:
    window, strides, padding = (parameters[key][1:3] for key in ("window_dimensions", "window_strides", "padding"))
    others = *parameters["window_dimensions"][::3], *parameters["base_dilation"], *parameters["window_dilation"]
    if not x.is_map or shape[::3] != x.shape[::3] or max(others) > 1:
        raise Unsupported("a pool that is dilated, or not over the rows and columns of one NHWC map")
    layout = {"kernel_shape": window, "strides": strides, "pads": np.ravel(padding, "F").tolist()}
    if operator == "MaxPool":
        return graph.on_map(operator, x, shape, **layout)
    mean = graph.on_map(operator, x, shape, count_include_pad=1, **layout)
    return elementwise("Mul", graph, shape, mean, np.array(math.prod(window), np.float32))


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


SAME_NAMES = "add", "sub", "mul", "div", "max", "min", "neg", "abs", "exp", "log", "pow", "sqrt", "tanh", "erf"
COMPARISONS = {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
ELEMENTWISE = {name: name.capitalize() for name in SAME_NAMES} | COMPARISONS | {"logistic": "Sigmoid"}
RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, operator) for name, operator in ELEMENTWISE.items()},
    **dict.fromkeys(("stop_gradient", "copy", "optimization_barrier"), lambda graph, shape, *same, **_: list(same)),
    "select_n": _select,
    "integer_pow": _power,
    "square": partial(_power, y=2),
    "convert_element_type": _convert,
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reshape": _reshape,
    "squeeze": lambda graph, shape, x, **_: graph.reshaped(x, shape),
    "transpose": _transpose,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "split": _split,
    "gather": _gather,
    "rev": _reverse,
    "concatenate": _concatenate,
    "pad": _pad,
    "conv_general_dilated": _convolve,
    "reduce_window_max": partial(_pool, "MaxPool"),
    "reduce_window_sum": partial(_pool, "AveragePool"),
    "dot_general": _dot,
}
