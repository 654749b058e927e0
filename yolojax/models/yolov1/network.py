"""The YOLOv1 networks: a trunk that can be pretrained, the layers that detection adds, and a head."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import PositiveInt

from yolojax.base.errors import UserError
from yolojax.base.settings import Settings
from yolojax.models.family import Candidates, Diagnosis, ModelSpec, Network, Size, Terms
from yolojax.models.yolov1 import grid, loss
from yolojax.models.yolov1.grid import Prediction
from yolojax.models.yolov1.heads import ConvHead, DenseHead
from yolojax.models.yolov1.resnet import ResNet
from yolojax.models.yolov1.trunks import FAST, MINI, PAPER, Layer, Stack
from yolojax.objects import Objects


class Preset(NamedTuple):
    trunk: tuple[Layer, ...] | int  # a stack, or the depth of a ResNet
    added: tuple[Layer, ...]
    normalised: bool = True
    dense: tuple[int, ...] | None = None  # hidden widths of a dense head; None for a 1×1 convolution
    local: int = 0  # width of a locally connected layer before it
    boxes: int = 2

    def build_trunk(self) -> Stack | ResNet:
        return ResNet(self.trunk) if isinstance(self.trunk, int) else Stack(3, self.trunk, self.normalised)


WIDE = Layer(3, 1024)
PRESETS = {
    "yolov1": Preset(PAPER, (WIDE, Layer(3, 1024, 2), WIDE, WIDE), normalised=False, dense=(4096,)),
    "yolov1-fast": Preset(FAST, (WIDE, WIDE, WIDE), normalised=False, dense=(256, 4096)),
    "yolov1-darknet": Preset(PAPER, (WIDE, Layer(3, 1024, 2), WIDE, WIDE), dense=(), local=256, boxes=3),
    "yolov1-darknet-tiny": Preset(FAST, (WIDE, Layer(3, 256)), dense=()),
    "yolov1-resnet18": Preset(18, (Layer(3, 256), Layer(3, 256))),
    "yolov1-resnet50": Preset(50, (Layer(1, 512), Layer(3, 512), Layer(3, 512))),
    "yolov1-mini": Preset(MINI, (Layer(3, 48),)),
}
SURVEYED_GRIDS = (4, 7, 10, 14, 20)


class Options(Settings):
    boxes: PositiveInt | None = None  # B; None is the model's own


class YOLOv1(Network):
    models = tuple(PRESETS)
    Options = Options
    LossSettings = loss.LossSettings
    letterbox = False
    evaluation_iou = 0.5
    prediction_iou = 0.4
    prediction_score = 0.2

    def __init__(self, spec: ModelSpec) -> None:
        preset = PRESETS[spec.name]
        self.size, self.classes = spec.size, len(spec.classes)
        self.boxes = Options.parse(spec.options, "options").boxes or preset.boxes
        self.trunk = preset.build_trunk()
        self.added = Stack(self.trunk.width, preset.added, preset.normalised)
        self.stride = self.trunk.stride * self.added.stride
        self.hub_trunk = f"timm/resnet{preset.trunk}.a1_in1k" if isinstance(preset.trunk, int) else None
        per_cell = 5 * self.boxes + self.classes
        self.head = (
            ConvHead(self.added.width, per_cell)
            if preset.dense is None
            else DenseHead(self.grid_at(spec.size), self.added.width, preset.dense, preset.local, per_cell)
        )

    def __call__(self, images: Float[Array, "n h w 3"], key: PRNGKeyArray | None = None) -> Prediction:
        cells = self.head(self.added(self.trunk(images / 255)), key).astype(jnp.float32)
        boxes, confidence, classes = jnp.split(cells, [4 * self.boxes, 5 * self.boxes], axis=-1)
        return Prediction(boxes.reshape(*confidence.shape, 4), confidence, classes)

    def initialise(self, rng: np.random.Generator) -> None:
        """Start from centred boxes, no confidence and even classes, so that the first steps are tame.

        A cell's boxes start at different sizes, so that they can specialise.
        """
        output, roots = self.head.output, np.linspace(0, 1, self.boxes + 2)[1:-1]
        boxes = [(0.5, 0.5, root, root) for root in roots]
        cell = np.concatenate([*boxes, np.zeros(self.boxes), np.full(self.classes, 1 / self.classes)], dtype=np.float32)
        output.kernel.set_value(output.kernel.get_value() * np.float32(0.1))
        output.bias.set_value(np.resize(cell, output.bias.shape))

    def loss(self, outputs: Prediction, objects: Objects, settings: loss.LossSettings) -> Terms:
        """Half the paper's sum, as in Darknet, so that its learning rates carry over."""
        fractions = objects._replace(boxes=objects.boxes / self._image_extent(outputs))
        terms = jax.vmap(lambda found, own: loss.image_loss(found, own, settings))(outputs, fractions)
        return {name: values.mean() / 2 for name, values in terms.items()}

    def decode(self, outputs: Prediction) -> Candidates:
        boxes, scores = jax.vmap(grid.decode)(outputs)
        return Candidates(boxes * self._image_extent(outputs), scores)

    def _image_extent(self, outputs: Prediction) -> Float[np.ndarray, "1 1 4"]:
        _, rows, columns, _ = outputs.classes.shape
        return np.array([[[columns, rows, columns, rows]]], np.float32) * self.stride

    def grid_at(self, size: Size) -> grid.Grid:
        return size[0] // self.stride, size[1] // self.stride

    def check_size(self, size: Size) -> None:
        super().check_size(size)
        if isinstance(self.head, DenseHead) and size != self.size:
            raise UserError(
                f"size {size[0]}x{size[1]} does not fit: the dense head takes {self.size[0]}x{self.size[1]}"
            )

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        fractions = [own / (size[::-1] * 2) for own in boxes]
        rows, columns = self.grid_at(size)
        lost = grid.lost_share(fractions, (rows, columns))
        others = {f"lost_at_S={side}": grid.lost_share(fractions, (side, side)) for side in SURVEYED_GRIDS}
        note = f"{lost:.2%} of objects are lost to cell collisions on the {rows}×{columns} grid."
        return Diagnosis({}, [note], {"lost": lost, **others})

    def class_columns(self) -> dict[str, Int[np.ndarray, "c _k"]]:
        by_cell = np.arange(self.head.output.bias.shape[0]).reshape(-1, 5 * self.boxes + self.classes)
        return dict.fromkeys(("head.output.kernel", "head.output.bias"), by_cell[:, 5 * self.boxes :].T)
