"""A network's arithmetic, counted as the papers do: two for each multiply-add of a convolution or dense layer."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.extend import core

from yolojax.base import devices


def forward_flops(network: nnx.Module, size: tuple[int, int]) -> int:
    """For one image."""
    with devices.writing_for("export"):  # where no convolution is rearranged
        traced = jax.make_jaxpr(lambda own, x: own(x))(network, jax.ShapeDtypeStruct((1, *size, 3), jnp.float32))
    return sum(map(_flops, traced.jaxpr.eqns))


def training_flops(network: nnx.Module, size: tuple[int, int]) -> int:
    """For one image: forward, and the two gradients."""
    return 3 * forward_flops(network, size)


def _flops(equation: core.JaxprEqn) -> int:
    operands: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
    if equation.primitive.name == "conv_general_dilated":
        summed = math.prod(operands[1].shape[axis] for axis in equation.params["dimension_numbers"].rhs_spec[1:])
        return 2 * operands[-1].size * summed // math.prod(equation.params["lhs_dilation"])
    if equation.primitive.name == "dot_general":
        (summed_axes, _), _ = equation.params["dimension_numbers"]
        return 2 * operands[-1].size * math.prod(operands[0].shape[axis] for axis in summed_axes)
    return sum(_flops(inner) for jaxpr in core.jaxprs_in_params(equation.params) for inner in jaxpr.eqns)
