"""Safetensors files that differ from a sound one as a test asks."""

import safetensors.numpy

from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, initialised
from yolojax.weights import native

SPEC = ModelSpec("yolov1-mini", (64, 64), ("a", "b"))
ARRAYS = {name: array.copy() for name, array in arrays_of(initialised(build(SPEC), 0)).items()}


def write_native(path, arrays=(), **metadata):
    sound = native.metadata(SPEC) | {"format_version": "1", "folded": "false"}
    path.write_bytes(safetensors.numpy.save(ARRAYS | dict(arrays), sound | metadata))
    return path
