"""The anchor-free head, and what its outputs mean.

A *position* is a cell of one of the three maps. They are numbered from the finest map to the coarsest, row by row.
Each predicts its distance to the left, top, right and bottom edges of a box, as distributions over 0 to 15 cells.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from yolojax.base.errors import UserError
from yolojax.nn.layers import Block, Conv, projection, together
from yolojax.nn.ops import Map

STRIDES = (8, 16, 32)
BINS = 16


class Grid(NamedTuple):
    points: Float[Array, "p 2"]  # x and y of each position's centre, in its own cells
    strides: Float[Array, "p 1"]


class HeadOutputs(NamedTuple):
    """Logits, as a map for each stride."""

    edges: tuple[Map, ...]
    classes: tuple[Map, ...]

    def grid(self) -> Grid:
        rows = []
        for stride, level in zip(STRIDES, self.edges, strict=True):
            y, x = np.indices(level.shape[1:3]).reshape(2, -1) + 0.5
            rows.append(np.stack([x, y, np.full_like(x, stride)], axis=-1))
        table = np.concatenate(rows, dtype=np.float32)
        return Grid(jnp.asarray(table[:, :2]), jnp.asarray(table[:, 2:]))

    def by_position(self) -> tuple[Float[Array, "n p 4 bins"], Float[Array, "n p c"]]:
        """Edge logits in float32. The class logits stay as they are, since a wider copy would be large."""
        edges = [level.reshape(len(level), -1, 4, BINS) for level in self.edges]
        classes = [level.reshape(len(level), -1, level.shape[-1]) for level in self.classes]
        return jnp.concatenate(edges, 1).astype(jnp.float32), jnp.concatenate(classes, 1)


def boxes_in_cells(edge_logits: Float[Array, "p 4 bins"], grid: Grid) -> Float[Array, "p 4"]:
    """Each edge lies at the mean of its distribution."""
    weights = jnp.exp(edge_logits - jax.lax.stop_gradient(edge_logits.max(-1, keepdims=True)))
    distances = (weights * jnp.arange(BINS)[None, None]).sum(-1) / weights.sum(-1)
    return jnp.concatenate([grid.points - distances[:, :2], grid.points + distances[:, 2:]], axis=-1)


class HeadShape(NamedTuple):
    box_width: int
    class_width: int
    box_groups: int
    box_bias: float  # at the start of training


class Tower(Block):
    """Two 3×3 convolutions and a projection. The head applies `first` itself, together with its sibling's."""

    def __init__(self, inputs: int, width: int, outputs: int, groups: int, starting_bias: float) -> None:
        self.starting_bias = starting_bias
        self.first = Conv(inputs, width, 3)
        self.second = Conv(width, width, 3, groups=groups)
        self.logits = projection(width, outputs, groups)

    def finish(self, x: Map) -> Map:
        return self.logits(self.second(x))

    def initialise(self, rng: np.random.Generator) -> None:
        self.logits.bias = nnx.Param(np.full(self.logits.kernel.shape[-1], self.starting_bias, np.float32))


class Head(Block):
    def __init__(self, inputs: Sequence[int], classes: int, shape: HeadShape) -> None:
        if math.gcd(shape.box_width, 4 * BINS) % shape.box_groups:
            raise UserError(f"a box tower of width {shape.box_width} cannot have options.box_groups={shape.box_groups}")
        self.box_towers, self.class_towers = nnx.List[Tower](), nnx.List[Tower]()
        for width, stride in zip(inputs, STRIDES, strict=True):
            prior = math.log(5 / classes / (640 / stride) ** 2)  # five objects in an image of 640×640
            self.box_towers.append(Tower(width, shape.box_width, 4 * BINS, shape.box_groups, shape.box_bias))
            self.class_towers.append(Tower(width, shape.class_width, classes, 1, prior))

    def __call__(self, maps: Sequence[Map]) -> HeadOutputs:
        edges, classes = [], []
        for x, box_tower, class_tower in zip(maps, self.box_towers, self.class_towers, strict=True):
            for_boxes, for_classes = together([box_tower.first, class_tower.first], x)
            edges.append(box_tower.finish(for_boxes))
            classes.append(class_tower.finish(for_classes))
        return HeadOutputs(tuple(edges), tuple(classes))
