"""YOLOv1's head (Redmon, Divvala, Girshick and Farhadi, arXiv 1506.02640)."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import PositiveInt

from yolojax.assign import cells
from yolojax.assign.cells import Prediction
from yolojax.base.settings import Settings, Size
from yolojax.heads.interface import Candidates, Diagnosis, Head, ModelSpec
from yolojax.losses import GridLoss, Terms, grid_loss
from yolojax.nn import ops
from yolojax.nn.dense import Dense, LocallyConnected
from yolojax.nn.layers import projection
from yolojax.nn.ops import Map
from yolojax.objects import Objects

DROPOUT = 0.5
DIAGNOSED_GRIDS = (4, 7, 10, 14, 20)


class GridOptions(Settings):
    boxes: PositiveInt | None = None  # B; None is the model's own


class GridHead(Head):
    """Each cell of the coarsest map predicts B boxes, then their B confidences, then a score for each class.

    Args:
        spec, widths, strides: As for every `Head`.
        boxes: B, unless `options.boxes` sets it.
        dense: The hidden widths of fully connected layers, which tie the head to one size. By default it is a 1×1
            convolution.
        local: The width of a locally connected layer before them.
    """

    Options, LossSettings = GridOptions, GridLoss
    letterbox = False
    evaluation_iou, prediction_iou, prediction_score = 0.5, 0.4, 0.2

    def __init__(
        self,
        spec: ModelSpec,
        widths: Sequence[int],
        strides: Sequence[int],
        boxes: int = 2,
        dense: Sequence[int] | None = None,
        local: int = 0,
    ) -> None:
        super().__init__(spec, widths, strides)
        self.boxes = self.options.boxes or boxes
        self.hidden: nnx.List[Dense | LocallyConnected] = nnx.List()
        per_cell, grid = 5 * self.boxes + self.classes, self.grid_at(spec.size)
        if dense is None:
            self.output: Any = projection(widths[-1], per_cell)
            return
        self.takes_any_size = False
        if local:
            self.hidden.append(LocallyConnected(grid, widths[-1], local))
        inputs = [math.prod(grid) * (local or widths[-1]), *dense]
        for index, width in enumerate(dense):
            self.hidden.append(Dense(inputs[index], width, ops.leaky if index == len(dense) - 1 else ops.linear))
        self.output = Dense(inputs[-1], math.prod(grid) * per_cell)

    def __call__(self, maps: Sequence[Map], key: PRNGKeyArray | None = None) -> Prediction:
        x = last = maps[len(self.strides) - 1]
        for layer in self.hidden:
            x = layer(x)
        if key is not None and len(self.hidden):
            x = jnp.where(jax.random.bernoulli(key, DROPOUT, x.shape), 0, x / (1 - DROPOUT))
        by_cell = self.output(x).reshape(*last.shape[:3], -1).astype(jnp.float32)
        boxes, confidence, classes = jnp.split(by_cell, [4 * self.boxes, 5 * self.boxes], axis=-1)
        return Prediction(boxes.reshape(*confidence.shape, 4), confidence, classes)

    def initialise(self, rng: np.random.Generator) -> None:
        """Start from centred boxes, no confidence and even classes, so that the first steps are tame.

        A cell's boxes start at different sizes, so that they can specialise.
        """
        output, roots = self.output, np.linspace(0, 1, self.boxes + 2)[1:-1]
        boxes = [(0.5, 0.5, root, root) for root in roots]
        cell = np.concatenate([*boxes, np.zeros(self.boxes), np.full(self.classes, 1 / self.classes)], dtype=np.float32)
        output.kernel.set_value(output.kernel.get_value() * np.float32(0.1))
        output.bias.set_value(np.resize(cell, output.bias.shape))

    def loss(self, outputs: Prediction, objects: Objects, settings: GridLoss) -> Terms:
        """Half the paper's sum, as in Darknet, so that its learning rates carry over."""
        fractions = objects._replace(boxes=objects.boxes / self._image_extent(outputs))
        terms = jax.vmap(lambda found, own: grid_loss(found, own, settings))(outputs, fractions)
        return {name: values.mean() / 2 for name, values in terms.items()}

    def decode(self, outputs: Prediction) -> Candidates:
        boxes, scores = jax.vmap(_decode)(outputs)
        return Candidates(boxes * self._image_extent(outputs), scores)

    def _image_extent(self, outputs: Prediction) -> Float[np.ndarray, "1 1 4"]:
        _, rows, columns, _ = outputs.classes.shape
        return np.array([[[columns, rows, columns, rows]]], np.float32) * self.strides[-1]

    def grid_at(self, size: Size) -> cells.Grid:
        return size[0] // self.strides[-1], size[1] // self.strides[-1]

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        fractions = [own / (size[::-1] * 2) for own in boxes]
        rows, columns = self.grid_at(size)
        lost = cells.lost_share(fractions, (rows, columns))
        others = {f"lost_at_S={side}": cells.lost_share(fractions, (side, side)) for side in DIAGNOSED_GRIDS}
        note = f"{lost:.2%} of objects are lost to cell collisions on the {rows}×{columns} grid."
        return Diagnosis({}, [note], {"lost": lost, **others})

    def class_columns(self) -> list[tuple[nnx.Param, Int[np.ndarray, "c _k"]]]:
        by_cell = np.arange(self.output.bias.shape[0]).reshape(-1, 5 * self.boxes + self.classes)
        return [(weights, by_cell[:, 5 * self.boxes :].T) for weights in (self.output.kernel, self.output.bias)]


def _decode(found: Prediction) -> tuple[Float[Array, "p 4"], Float[Array, "p c"]]:
    """One image's boxes, as fractions, and their scores: by row, column and box."""
    grid = (found.classes.shape[0], found.classes.shape[1])

    def decode_cell(cell: Int[Array, "2"], own: Prediction) -> tuple[Array, Array]:
        scores = jnp.outer(jnp.maximum(own.confidence, 0), jnp.maximum(own.classes, 0))  # two negatives are no score
        return jax.vmap(lambda box: cells.decode_box(cell, box, grid))(own.boxes), jnp.minimum(scores, 1)

    boxes, scores = cells.over_cells(decode_cell, grid, found)
    return boxes.reshape(-1, 4), scores.reshape(-1, scores.shape[-1])
