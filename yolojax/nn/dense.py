"""Fully and locally connected layers, as in YOLOv1's head."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.nn import ops
from yolojax.nn.batch_norm import Activation
from yolojax.nn.layers import Block, parameter, uniform
from yolojax.nn.ops import Map
from yolojax.nn.windows import taps


def he_kernel(rng: np.random.Generator, shape: tuple[int, ...], fan_in: int) -> np.ndarray:
    """Keeps the signal's variance through 24 layers that have no batch norm."""
    return uniform(rng, shape, math.sqrt(6 / fan_in))


class Dense(Block):
    def __init__(self, inputs: int, outputs: int, activation: Activation = ops.linear) -> None:
        self.kernel, self.bias, self.activation = parameter(inputs, outputs), parameter(outputs), activation

    def __call__(self, x: Float[Array, "n ..."]) -> Float[Array, "n _o"]:
        y = x.reshape(len(x), -1) @ self.kernel.get_value().astype(x.dtype)
        return self.activation(ops.add_bias(y, self.bias.get_value()))

    def initialise(self, rng: np.random.Generator) -> None:
        self.kernel.set_value(he_kernel(rng, self.kernel.shape, self.kernel.shape[0]))


class LocallyConnected(Block):
    """A 3×3 convolution with a kernel of its own at each position."""

    def __init__(self, grid: tuple[int, int], inputs: int, outputs: int) -> None:
        self.kernel, self.bias = parameter(*grid, 3, 3, inputs, outputs), parameter(*grid, outputs)

    def __call__(self, x: Map) -> Map:
        rows, columns, _, _, inputs, outputs = self.kernel.shape
        patches = ops.concat(taps(x, (3, 3), (1, 1), ((1, 1), (1, 1))))
        kernel = self.kernel.get_value().reshape(rows, columns, 9 * inputs, outputs).astype(x.dtype)
        return ops.leaky(ops.add_bias(jnp.einsum("nhwi,hwio->nhwo", patches, kernel), self.bias.get_value()))

    def initialise(self, rng: np.random.Generator) -> None:
        self.kernel.set_value(he_kernel(rng, self.kernel.shape, math.prod(self.kernel.shape[2:5])))
