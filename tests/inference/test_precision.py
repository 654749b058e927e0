import re
import types

import jax
import numpy as np
import pytest

from yolojax.base import devices
from yolojax.data.letterbox import Letterbox
from yolojax.heads.interface import ModelSpec
from yolojax.inference.engine import Engine, Thresholds
from yolojax.models.registry import build
from yolojax.nn.arrays import folded, initialised


def device(kind, capability):
    return types.SimpleNamespace(device_kind=kind, **({"compute_capability": capability} if capability else {}))


@pytest.mark.parametrize(
    ("kind", "capability", "training", "prediction"),
    [
        ("Tesla T4", "7.5", "float32", "float16"),
        ("Tesla V100-SXM2-16GB", "7.0", "float32", "float16"),
        ("NVIDIA GeForce RTX 2080 Ti", "7.5", "float32", "float16"),
        ("NVIDIA GeForce GTX 1660", "7.5", "float32", "float32"),
        ("NVIDIA T400", "7.5", "float32", "float32"),
        ("Tesla P100-PCIE-16GB", "6.0", "float32", "float32"),
        ("NVIDIA GeForce RTX 3090", "8.6", "bfloat16", "bfloat16"),
        ("NVIDIA B200", "10.0", "bfloat16", "bfloat16"),
        ("AMD Instinct MI250X", "gfx90a", "bfloat16", "bfloat16"),
        ("TPU v5 lite", None, "bfloat16", "bfloat16"),
    ],
)
def test_auto_takes_a_type_that_the_device_computes_in(monkeypatch, kind, capability, training, prediction):
    monkeypatch.setattr(jax, "local_devices", lambda: [device(kind, capability)])
    with devices.writing_for("gpu" if capability else "tpu"):
        assert (str(devices.compute_dtype()), str(devices.prediction_dtype())) == (training, prediction)


def test_a_network_that_overflows_float16_is_run_in_float32(monkeypatch):
    network = folded(initialised(build(ModelSpec("yolov1-mini", (32, 32), ("a", "b"), {})), 0))
    first, second, *_, last = [*network.body.trunk.convs, network.head.output]
    for conv, factor in ((first, 3000), (second, 3000), (last, 1e-6)):
        conv.kernel.set_value(conv.kernel.get_value() * factor)
    last.bias.set_value(last.bias.get_value() + 0.2)  # some confidence
    image = Letterbox.of((32, 32), (32, 32), False), np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    wanted = Engine(network).detect_one(image, Thresholds(0.001, 0.5))
    monkeypatch.setattr(devices, "_emulates_bfloat16", lambda device: True)
    monkeypatch.setattr(devices, "FLOAT16_TENSOR_CORES", re.compile("cpu"))
    engine = Engine(network)
    assert engine.backend.dtype == np.float16
    assert len(wanted) > 0
    np.testing.assert_array_equal(engine.detect_one(image, Thresholds(0.001, 0.5)).scores, wanted.scores)


def test_the_cpu_computes_in_float32():
    assert devices.compute_dtype() == devices.prediction_dtype() == np.float32


def test_an_explicit_bfloat16_is_kept_and_described_as_it_runs():
    old, new = device("Tesla T4", "7.5"), device("NVIDIA L4", "8.9")
    dtype = devices.compute_dtype("bfloat16", old)
    assert str(dtype) == str(devices.prediction_dtype("bfloat16", old)) == "bfloat16"
    assert devices.describe_dtype(dtype, old).startswith("float32 arithmetic")
    assert devices.describe_dtype(dtype, new) == "bfloat16"
