"""Walking a jaxpr: what depends on the image becomes nodes, and the rest is computed now."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from yolojax.exporting.onnx_graph import Graph, Operand, Shape, Value
from yolojax.exporting.onnx_primitives import RULES, Unsupported, elementwise

CALLS = {"jit", "remat2", "custom_jvp_call", "custom_vjp_call"}
# Primitives that ONNX lacks, in terms of others. Each takes the operands and the parameters.
REWRITES: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "log1p": lambda x, **_: jnp.log(1 + x),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "erfc": lambda x, **_: 1 - jax.lax.erf(x),
    "ne": lambda x, y: jnp.equal(x == y, False),
    "stack": lambda *parts, axis: jnp.concatenate([jnp.expand_dims(part, axis) for part in parts], axis),
    "unstack": lambda x, axis: [part.squeeze(axis) for part in jnp.split(x, x.shape[axis], axis)],
}


def translate(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Operand:
        if jnp.issubdtype(atom.aval.dtype, jax.dtypes.prng_key):
            raise Unsupported("random numbers")
        x = atom.val if isinstance(atom, Literal) else known[atom]
        if isinstance(x, Value) and atom.aval.dtype == jnp.bfloat16:
            raise Unsupported("arithmetic in bfloat16")
        return x if isinstance(x, Value) else np.asarray(x, atom.aval.dtype)

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _results(graph, equation, [*map(read, equation.invars)]), strict=True))
    return [*map(read, jaxpr.outvars)]


def _results(graph: Graph, equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    name, parameters = equation.primitive.name, equation.params
    if name in CALLS:
        body = parameters.get("call_jaxpr") or parameters["jaxpr"]
        return translate(graph, body if isinstance(body, ClosedJaxpr) else ClosedJaxpr(body, ()), operands)
    if not any(isinstance(operand, Value) for operand in operands):
        return jax.tree.leaves(equation.primitive.bind(*operands, **parameters))
    if name in REWRITES:
        trace = jax.make_jaxpr(lambda *own: REWRITES[name](*own, **parameters))
        return translate(graph, trace(*(atom.aval for atom in equation.invars)), operands)
    if name not in RULES or (name == "select_n" and len(operands) != 3):
        raise Unsupported(f"the JAX primitive '{name}'")
    shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
    result = _idiom(graph, name, shape, operands) or RULES[name](graph, shape, *operands, **parameters)
    return result if isinstance(result, list) else [replace(result, primitive=name, operands=tuple(operands))]


def _idiom(graph: Graph, primitive: str, shape: Shape, operands: Sequence[Operand]) -> Value | None:
    """One operator for a run of primitives that ends here, so that a runtime keeps its fast layout for maps."""
    match primitive, *operands:
        case "max", Value() as x, np.ndarray() as floor if _number(floor) == 0:
            return Value(graph.node("Relu", x.name), shape, x.order)
        case "sub", Value() as x, np.ndarray() as mean:  # which ONNX Runtime folds into a convolution only as a sum
            return elementwise("Add", graph, shape, x, np.asarray(-mean))
        case "select_n", Value(primitive="gt" | "ge") as condition, Value(primitive="mul") as scaled, Value() as x:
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
