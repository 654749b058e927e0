"""The official implementation's recorded inputs and outputs, in this project's conventions."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

from tests.weight_rule import rule_tensors
from yolojax.heads.anchor import Outputs
from yolojax.heads.interface import ModelSpec
from yolojax.models import yolov7
from yolojax.nn.arrays import with_arrays
from yolojax.weights.torch_file import TorchModel

REFERENCE = Path(__file__).parent / "yolov7_values"


def build(name="yolov7-tiny", classes=3, **options):
    return yolov7.build(ModelSpec(name, (640, 640), tuple(map(str, range(classes))), options))


def rule_model(variant, folder=REFERENCE):
    """What reading a checkpoint of the rule's weights would give."""
    activation = "LeakyReLU" if variant.startswith("tiny") else "SiLU"
    return TorchModel(rule_tensors(folder / f"{variant}.tensors.json"), {"model.1.act": activation}, None)


def network_of(weights):
    return with_arrays(yolov7.build(weights.spec), weights.arrays)


def as_map(logits):
    """From (image, anchor, row, column, entry)."""
    images, _, rows, columns, _ = logits.shape
    return logits.transpose(0, 2, 3, 1, 4).reshape(images, rows, columns, -1)


def stored_outputs(stored, prefix=""):
    def maps(head):
        return [jnp.asarray(as_map(stored[key])) for key in sorted(stored) if key.startswith(f"{prefix}{head}_")]

    return Outputs(maps("lead"), maps("aux"))


def slot_numbers(shapes):
    """For each level, our number for the slot at (anchor, row, column)."""
    starts = np.cumsum([0] + [3 * rows * columns for rows, columns in shapes])
    return [
        np.arange(start, end).reshape(*shape, 3).transpose(2, 0, 1)
        for start, end, shape in zip(starts, starts[1:], shapes, strict=False)
    ]
