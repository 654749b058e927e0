"""Walking a jaxpr: what depends on the image becomes nodes, and the rest is computed now."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from yolojax.exporting.onnx_graph import Graph, Operand, Value
from yolojax.exporting.onnx_idioms import idiom
from yolojax.exporting.onnx_primitives import RULES, Unsupported

CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}  # and where the body is


def translate(graph: Graph, closed: ClosedJaxpr, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(np.asarray, closed.consts), *arguments], strict=True))

    def read(atom: Any) -> Operand:
        dtype = atom.aval.dtype
        return np.asarray(atom.val, dtype) if isinstance(atom, Literal) else known[atom]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _results(graph, equation, [*map(read, equation.invars)]), strict=True))
    return [*map(read, jaxpr.outvars)]


def _results(graph: Graph, equation: JaxprEqn, operands: list[Operand]) -> list[Operand]:
    name, parameters = equation.primitive.name, equation.params
    if name in CALLS:
        return translate(graph, parameters[CALLS[name]], operands)
    if not any(isinstance(operand, Value) for operand in operands):
        return [*map(np.asarray, jax.tree.leaves(equation.primitive.bind(*operands, **parameters)))]
    if name not in RULES:
        raise Unsupported(f"the JAX primitive '{name}'")
    shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
    result = idiom(graph, name, shape, operands) or RULES[name](graph, shape, *operands, **parameters)
    return result if isinstance(result, list) else [replace(result, primitive=name, operands=tuple(operands))]
