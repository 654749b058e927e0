"""Darknet's `.weights` files, which hold numbers alone: the model has to be named."""

import math

import numpy as np
from etils import epath

from yolojax.base.errors import UserError
from yolojax.heads import GridHead
from yolojax.heads.interface import ModelSpec
from yolojax.models.network import Network
from yolojax.models.yolov1 import PRESETS, build
from yolojax.nn.arrays import Arrays, arrays_of
from yolojax.nn.dense import Dense, LocallyConnected
from yolojax.nn.layers import Conv
from yolojax.weights.stored import Weights, read_file

SIZE = (448, 448)
VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
MODELS = [name for name, preset in PRESETS.items() if preset.dense is not None]


class Numbers:
    """The file's floats, taken in order."""

    def __init__(self, content: bytes) -> None:
        major, minor, _ = np.frombuffer(content[:12].ljust(12), "<i4").tolist()
        start = 20 if major * 10 + minor >= 2 and max(major, minor) < 1000 else 16
        self.dense_is_transposed = max(major, minor) > 1000
        self.left = np.frombuffer(content[: len(content) // 4 * 4], "<f4")[start // 4 :]

    def take(self, *shape: int) -> np.ndarray:
        taken, self.left = np.split(self.left, [math.prod(shape)])
        return taken.reshape(shape)


def read(path: epath.Path, model: str | None) -> Weights:
    numbers = Numbers(read_file(path))
    if model not in MODELS:
        raise UserError(f"{path}: a Darknet file needs --model, one of {', '.join(MODELS)}")
    one, two = (_count_numbers(model, classes) for classes in (1, 2))
    more_classes, remainder = divmod(len(numbers.left) - one, two - one)
    if remainder or more_classes < 0:
        cause = "it is truncated, and needs downloading again, or it is another model"
        raise UserError(f"{path}: its {len(numbers.left):,} numbers do not fit {model}: {cause}")
    names = VOC_CLASSES if more_classes == 19 else tuple(f"class {index}" for index in range(more_classes + 1))
    spec = ModelSpec(model, SIZE, names)
    with np.errstate(all="ignore"):  # what is not finite is refused later, by name
        return Weights(spec, _filled(build(spec), numbers))


def _count_numbers(model: str, classes: int) -> int:
    return sum(array.size for array in arrays_of(build(ModelSpec(model, SIZE, ("",) * classes))).values())


def _filled(network: Network, numbers: Numbers) -> Arrays:
    assert isinstance(network.head, GridHead)
    for conv in (*network.body.trunk.convs, *network.body.added.convs):
        _fill_conv(conv, numbers)
    cells: int = math.prod(network.head.grid_at(SIZE))
    positions = cells
    for layer in (*network.head.hidden, network.head.output):
        if isinstance(layer, LocallyConnected):
            _fill_local(layer, numbers)
        else:
            _fill_dense(layer, numbers, positions)
            positions = 1
    # Darknet lists all class scores, then all confidences, then all boxes; a cell here lists its own, boxes first.
    output, boxes = network.head.output, network.head.boxes
    ends = np.cumsum([network.head.classes, boxes]) * cells
    parts = [part.reshape(cells, -1) for part in np.split(np.arange(output.bias.shape[0]), ends)]
    order = np.concatenate(parts[::-1], axis=1).ravel()
    for weights in (output.kernel, output.bias):
        weights.set_value(weights.get_value()[..., order])
    return arrays_of(network)


def _fill_conv(conv: Conv, numbers: Numbers) -> None:
    size, _, inputs, outputs = conv.kernel.shape
    (conv.norm or conv).bias.set_value(numbers.take(outputs))
    if norm := conv.norm:
        scale, mean, variance = numbers.take(3, outputs)
        # Darknet adds its ε after the root; the scale makes up the difference.
        norm.scale.set_value(scale * np.sqrt(variance + norm.epsilon) / (np.sqrt(variance) + 1e-6))
        norm.mean.set_value(mean)
        norm.var.set_value(variance)
    conv.kernel.set_value(numbers.take(outputs, inputs, size, size).transpose(2, 3, 1, 0))


def _fill_local(layer: LocallyConnected, numbers: Numbers) -> None:
    rows, columns, size, _, inputs, outputs = layer.kernel.shape
    layer.bias.set_value(numbers.take(outputs, rows, columns).transpose(1, 2, 0))
    layer.kernel.set_value(numbers.take(rows, columns, outputs, inputs, size, size).transpose(0, 1, 4, 5, 3, 2))


def _fill_dense(layer: Dense, numbers: Numbers, positions: int) -> None:
    inputs, outputs = layer.kernel.shape
    layer.bias.set_value(numbers.take(outputs))
    kernel = numbers.take(inputs, outputs) if numbers.dense_is_transposed else numbers.take(outputs, inputs).T
    # Darknet flattens a map channel by channel, and this network position by position.
    layer.kernel.set_value(kernel.reshape(-1, positions, outputs).swapaxes(0, 1).reshape(inputs, outputs))
