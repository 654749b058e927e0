"""The anchor-free head of YOLOv8, YOLOv9 and GELAN (Wang, Yeh and Liao, arXiv 2402.13616).

A *position* is a cell of one of the maps. They are numbered from the finest map to the coarsest, row by row. Each
predicts its distance to the left, top, right and bottom edges of a box, as distributions over 0 to 15 cells.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field, PositiveInt

from yolojax.base.errors import UserError
from yolojax.base.settings import Settings, Size
from yolojax.heads.interface import Candidates, Diagnosis, Head, ModelSpec
from yolojax.losses import PointLoss, Terms, point_loss
from yolojax.nn.layers import Block, Conv, projection, together
from yolojax.nn.ops import Map
from yolojax.objects import Objects

BINS = 16


class PointOptions(Settings):
    """The towers. None is the model's own rule; a model without an auxiliary branch ignores `aux_*`."""

    box_width: PositiveInt | None = None
    class_width: PositiveInt | None = None
    aux_box_width: PositiveInt | None = None
    aux_class_width: PositiveInt | None = None
    box_groups: Annotated[int, Field(ge=1, le=4)] | None = None  # in both branches


class Logits(NamedTuple):
    """One branch's outputs, as a map for each stride."""

    edges: tuple[Map, ...]
    classes: tuple[Map, ...]


class Positions(NamedTuple):
    """The same by position, in the order of `point_loss`'s arguments. Lengths are in each position's own cells."""

    boxes: Float[Array, "n p 4"]
    edge_logits: Float[Array, "n p 4 bins"]
    class_logits: Float[Array, "n p c"]  # in the network's dtype, since a wider copy would be large
    points: Float[Array, "p 2"]
    strides: Float[Array, "p 1"]


def by_position(logits: Logits, strides: Sequence[int]) -> Positions:
    """Each edge lies at the mean of its distribution."""
    rows = []
    for stride, level in zip(strides, logits.edges, strict=True):
        y, x = np.indices(level.shape[1:3]).reshape(2, -1) + 0.5
        rows.append(np.stack([x, y, np.full_like(x, stride)], axis=-1))
    points, steps = map(jnp.asarray, np.split(np.concatenate(rows, dtype=np.float32), [2], axis=1))
    edges = jnp.concatenate([x.reshape(len(x), -1, 4, BINS) for x in logits.edges], 1).astype(jnp.float32)
    classes = jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in logits.classes], 1)
    weights = jnp.exp(edges - jax.lax.stop_gradient(edges.max(-1, keepdims=True)))
    distances = (weights * jnp.arange(BINS)[None, None, None]).sum(-1) / weights.sum(-1)
    boxes = jnp.concatenate([points[None] - distances[..., :2], points[None] + distances[..., 2:]], axis=-1)
    return Positions(boxes, edges, classes, points, steps)


class Tower(Block):
    """Two 3×3 convolutions and a projection. The branch applies `first` itself, together with its sibling's."""

    def __init__(self, inputs: int, width: int, outputs: int, groups: int, starting_bias: float) -> None:
        self.starting_bias = starting_bias
        self.first = Conv(inputs, width, 3)
        self.second = Conv(width, width, 3, groups=groups)
        self.logits = projection(width, outputs, groups)

    def finish(self, x: Map) -> Map:
        return self.logits(self.second(x))

    def initialise(self, rng: np.random.Generator) -> None:
        self.logits.bias = nnx.Param(np.full(self.logits.kernel.shape[-1], self.starting_bias, np.float32))


class Branch(Block):
    """A tower for boxes and one for classes on each map."""

    def __init__(self, box_towers: Iterable[Tower], class_towers: Iterable[Tower]) -> None:
        self.box_towers, self.class_towers = nnx.List(box_towers), nnx.List(class_towers)

    def __call__(self, maps: Sequence[Map]) -> Logits:
        edges, classes = [], []
        for x, box_tower, class_tower in zip(maps, self.box_towers, self.class_towers, strict=True):
            for_boxes, for_classes = together([box_tower.first, class_tower.first], x)
            edges.append(box_tower.finish(for_boxes))
            classes.append(class_tower.finish(for_classes))
        return Logits(tuple(edges), tuple(classes))


class PointHead(Head):
    """Each cell of each map predicts a box round itself, and a score for each class.

    Args:
        spec, widths, strides: As for every `Head`.
        auxiliary: The widths of a second map a level, which the body returns after the others. A branch on them is
            trained with its own assignment, and dropped on folding.
        style: Whose rule gives the towers' widths, groups and starting biases, where `options` does not.
    """

    Options, LossSettings = PointOptions, PointLoss

    def __init__(
        self,
        spec: ModelSpec,
        widths: Sequence[int],
        strides: Sequence[int],
        auxiliary: Sequence[int] = (),
        style: Literal["v8", "v9"] = "v8",
    ) -> None:
        super().__init__(spec, widths, strides)
        options, classes = self.options, self.classes
        least, groups, box_bias = (min(classes, 100), 1, 2.0) if style == "v8" else (min(2 * classes, 128), 4, 1.0)
        groups = options.box_groups or groups
        priors = [math.log(5 / classes / (640 / stride) ** 2) for stride in strides]  # five objects in 640×640

        def branch(inputs: Sequence[int], box_width: int | None, class_width: int | None) -> Branch:
            box_width, class_width = box_width or max(inputs[0] // 4, 64), class_width or max(inputs[0], least)
            if math.gcd(box_width, 4 * BINS) % groups:
                raise UserError(f"a box tower of width {box_width} cannot have options.box_groups={groups}")
            return Branch(
                [Tower(width, box_width, 4 * BINS, groups, box_bias) for width in inputs],
                [Tower(width, class_width, classes, 1, prior) for width, prior in zip(inputs, priors, strict=True)],
            )

        self.branches = nnx.List([branch(widths, options.box_width, options.class_width)])
        if auxiliary:
            self.branches.append(branch(auxiliary, options.aux_box_width, options.aux_class_width))

    def __call__(self, maps: Sequence[Map], key: PRNGKeyArray | None = None) -> list[Logits]:
        """For each branch, the lead one first."""
        levels = len(self.strides)
        return [branch(maps[index * levels : (index + 1) * levels]) for index, branch in enumerate(self.branches)]

    def loss(self, outputs: Sequence[Logits], objects: Objects, settings: PointLoss) -> Terms:
        lead, *others = (point_loss(*by_position(logits, self.strides), objects, settings) for logits in outputs)
        return {name: term + settings.aux * sum(other[name] for other in others) for name, term in lead.items()}

    def decode(self, outputs: Sequence[Logits]) -> Candidates:
        found = by_position(outputs[0], self.strides)
        return Candidates(found.boxes * found.strides[None], jax.nn.sigmoid(found.class_logits.astype(jnp.float32)))

    def fold(self) -> None:
        self.branches = nnx.List([self.branches[0]])

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        thin = sum(int(((each[:, 2:] - each[:, :2]).min(-1) < self.strides[0]).sum()) for each in boxes)
        share = thin / max(sum(map(len, boxes)), 1)
        note = (
            f"{share:.0%} of the objects have a side under {self.strides[0]} pixels and can fall between the head's "
            "positions. loss.small_objects=true trains on them even so, and a larger --size helps more."
        )
        return Diagnosis({}, [note] if share >= 0.01 else [], {"thinner_than_stride": share})

    def class_columns(self) -> list[tuple[nnx.Param, Int[np.ndarray, "c _k"]]]:
        last = [tower.logits for branch in self.branches for tower in branch.class_towers]
        return [(weights, np.arange(self.classes)[:, None]) for conv in last for weights in (conv.kernel, conv.bias)]
