"""From the last feature map to each cell's numbers: B boxes, then B confidences, then C class scores."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from yolojax.models.yolov1.grid import Grid
from yolojax.models.yolov1.trunks import he_kernel
from yolojax.nn import ops
from yolojax.nn.batch_norm import Activation
from yolojax.nn.layers import Block, parameter, projection
from yolojax.nn.ops import Map

DROPOUT = 0.5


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

    def __init__(self, grid: Grid, inputs: int, outputs: int) -> None:
        self.kernel, self.bias = parameter(*grid, 3, 3, inputs, outputs), parameter(*grid, outputs)

    def __call__(self, x: Map) -> Map:
        rows, columns, _, _, inputs, outputs = self.kernel.shape
        padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        patches = ops.concat([padded[:, i : i + rows, j : j + columns] for i in range(3) for j in range(3)])
        kernel = self.kernel.get_value().reshape(rows, columns, 9 * inputs, outputs).astype(x.dtype)
        return ops.leaky(ops.add_bias(jnp.einsum("nhwi,hwio->nhwo", patches, kernel), self.bias.get_value()))

    def initialise(self, rng: np.random.Generator) -> None:
        self.kernel.set_value(he_kernel(rng, self.kernel.shape, math.prod(self.kernel.shape[2:5])))


class DenseHead(Block):
    """Every cell sees the whole image, so the network takes one size only."""

    def __init__(self, grid: Grid, inputs: int, hidden: tuple[int, ...], local: int, per_cell: int) -> None:
        self.grid, cells = grid, grid[0] * grid[1]
        self.hidden: nnx.List[Dense | LocallyConnected] = nnx.List()
        if local:
            self.hidden.append(LocallyConnected(grid, inputs, local))
        widths = [cells * (local or inputs), *hidden]
        for index, width in enumerate(hidden):
            self.hidden.append(Dense(widths[index], width, ops.leaky if index == len(hidden) - 1 else ops.linear))
        self.output = Dense(widths[-1], cells * per_cell)

    def __call__(self, x: Map, key: PRNGKeyArray | None) -> Map:
        for layer in self.hidden:
            x = layer(x)
        if key is not None and len(self.hidden):
            x = jnp.where(jax.random.bernoulli(key, DROPOUT, x.shape), 0, x / (1 - DROPOUT))
        return self.output(x).reshape(len(x), *self.grid, -1)


class ConvHead(Block):
    def __init__(self, inputs: int, per_cell: int) -> None:
        self.output = projection(inputs, per_cell)

    def __call__(self, x: Map, key: PRNGKeyArray | None) -> Map:
        return self.output(x)
