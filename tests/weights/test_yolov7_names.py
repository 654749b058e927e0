from dataclasses import replace

import numpy as np
import pytest

from tests.references.yolov7 import rule_model
from yolojax.base.errors import UserError
from yolojax.models import yolov7
from yolojax.models.yolov7 import TINY
from yolojax.nn.arrays import arrays_of
from yolojax.weights.torch_file import read_torch
from yolojax.weights.yolov7_names import convert, recognises


@pytest.fixture(scope="module")
def tiny():
    return rule_model("tiny")


def test_an_official_file_imports_exactly(shared, tiny):
    model = read_torch(shared / "weights/yolov7-tiny-rule.pt")
    assert recognises(model)
    weights = convert(model)
    assert (weights.spec.name, weights.spec.size, weights.spec.classes) == ("yolov7-tiny", (640, 640), model.classes)
    assert np.array_equal(weights.spec.options["anchors"], TINY.anchors)
    assert weights.arrays.keys() == arrays_of(yolov7.build(weights.spec)).keys()
    np.testing.assert_equal(
        weights.arrays, {name: array.astype(np.float16) for name, array in convert(tiny).arrays.items()}
    )


@pytest.mark.parametrize("file", ["yolov9-t-rule.pt", "yolov8n-coco.pt"])
def test_other_families_are_not_recognised(shared, file):
    assert not recognises(read_torch(shared / "weights" / file))


def test_activation_and_anchors_come_from_the_file(tiny):
    tensors = tiny.tensors | {"model.77.anchors": np.full((3, 3, 2), 2, np.float32)}
    spec = convert(replace(tiny, tensors=tensors, module_types={"model.0.act": "SiLU"})).spec
    assert spec.name == "yolov7-tiny-silu"
    assert yolov7.build(spec).head.anchors == (((16, 16),) * 3, ((32, 32),) * 3, ((64, 64),) * 3)


@pytest.mark.slow
def test_a_four_level_deploy_file_has_no_auxiliary_heads_and_idle_implicit_layers(shared):
    training = rule_model("w6", shared / "reference/yolov7")
    dropped = (*(f"model.{number}." for number in range(118, 122)), "model.122.m2", "model.122.i")
    kept = {name: tensor for name, tensor in training.tensors.items() if not name.startswith(dropped)}
    weights = convert(replace(training, tensors={name.replace(".122.", ".118."): kept[name] for name in kept}))
    assert (weights.spec.name, weights.spec.size, weights.spec.options["auxiliary"]) == (
        "yolov7-w6",
        (1280, 1280),
        False,
    )
    assert weights.arrays.keys() == arrays_of(yolov7.build(weights.spec)).keys()
    assert (weights.arrays["heads.3.implicit.shift"] == 0).all()
    assert (weights.arrays["heads.3.implicit.scale"] == 1).all()


def test_other_architectures_are_refused(tiny):
    with pytest.raises(UserError, match="Mish"):
        convert(replace(tiny, module_types={"model.0.act": "Mish"}))
    with pytest.raises(UserError, match=r"model\.78"):
        convert(replace(tiny, tensors={name.replace(".77.", ".78."): tensor for name, tensor in tiny.tensors.items()}))
    with pytest.raises(UserError, match=r"model\.0\.conv\.weight"):
        convert(replace(tiny, tensors=tiny.tensors | {"model.0.conv.weight": np.zeros((32, 1, 3, 3), np.float32)}))
