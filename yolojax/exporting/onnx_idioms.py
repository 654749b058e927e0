"""Runs of primitives that ONNX has one operator for.

Each ends at a primitive whose operands show what came before. The general rules would give the same numbers, but
would make a runtime leave its fast layout for maps at almost every layer.
"""

from collections.abc import Sequence

import numpy as np

from yolojax.exporting.onnx_graph import Graph, Operand, Shape, Value


def idiom(graph: Graph, primitive: str, shape: Shape, operands: Sequence[Operand]) -> Value | None:
    match primitive, *operands:
        case "max", Value() as x, np.ndarray() as floor if _number(floor) == 0:
            return Value(graph.node("Relu", x.name), shape, x.order)
        case "select_n", Value(primitive="gt") as condition, Value(primitive="mul") as scaled, Value() as x:
            return _leaky(graph, condition, scaled, x)
        case "reshape", Value(primitive="broadcast_in_dim", operands=(Value() as spread,)) as repeated:
            return _upsampled(graph, shape, spread, repeated)
    return None


def _number(x: Operand) -> float | None:
    return x.item() if isinstance(x, np.ndarray) and x.size == 1 else None


def _leaky(graph: Graph, condition: Value, scaled: Value, x: Value) -> Value | None:
    """where(x > 0, x, slope * x)"""
    (tested, bound), (slope, multiplied) = condition.operands, scaled.operands
    if tested is multiplied is x and _number(bound) == 0 and _number(slope) is not None:
        return Value(graph.node("LeakyRelu", x.name, alpha=_number(slope)), x.shape, x.order)
    return None


def _upsampled(graph: Graph, shape: Shape, spread: Value, repeated: Value) -> Value | None:
    """Each pixel of a map repeated over a block."""
    match repeated.shape:
        case 1, h, tall, w, wide, c if spread.shape == (1, h, 1, w, 1, c) and shape == (1, h * tall, w * wide, c):
            x, scales = graph.reshaped(spread, (1, h, w, c)), np.array([1, 1, tall, wide], np.float32)
            whole_pixels = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return graph.on_map("Resize", x, shape, "", scales, mode="nearest", **whole_pixels)
    return None
