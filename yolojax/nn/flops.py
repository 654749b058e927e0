"""A network's arithmetic, counted as the papers do: two for each multiply-add of a convolution or dense layer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from yolojax.models.family import Network, Size
from yolojax.nn.arrays import arrays_of, with_arrays


def forward_flops(network: Network, size: Size) -> int:
    """For one image."""
    image = jax.ShapeDtypeStruct((1, *size, 3), jnp.float32)
    traced = jax.make_jaxpr(lambda arrays, x: with_arrays(network, arrays)(x))(arrays_of(network), image)
    return sum(map(_flops, traced.jaxpr.eqns))


def training_flops(network: Network, size: Size) -> int:
    """For one image: forward, and the two gradients."""
    return 3 * forward_flops(network, size)


def _flops(equation: core.JaxprEqn) -> int:
    """A convolution is counted by its logical kernel, whatever it is rewritten to for speed."""
    operands: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if equation.params.get("name") == "convolve":
        *_, kernel, result = operands
        return 2 * result.size * math.prod(kernel.shape[:3])
    if equation.primitive.name == "dot_general":
        (summed_axes, _), _ = equation.params["dimension_numbers"]
        return 2 * operands[-1].size * math.prod(operands[0].shape[axis] for axis in summed_axes)
    return sum(_flops(inner) for jaxpr in core.jaxprs_in_params(equation.params) for inner in jaxpr.eqns)
