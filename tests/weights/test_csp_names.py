import json
from dataclasses import replace

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.references.yolov9 import REFERENCE
from tests.weight_rule import rule_tensors
from yolojax.base.errors import UserError
from yolojax.models import csp
from yolojax.nn.arrays import arrays_of, folded, with_arrays
from yolojax.weights.csp_names import convert, recognises
from yolojax.weights.torch_file import TorchModel, read_torch


@pytest.fixture(scope="module")
def yolov8n():
    return TorchModel(rule_tensors(REFERENCE / "ultralytics-yolov8n.tensors.json"), {}, None, "mine.pt")


def test_an_official_training_file_imports_exactly(shared):
    model = read_torch(shared / "weights/yolov9-t-rule.pt")
    rule = rule_tensors(shared / "reference/yolov9/yolov9-t.tensors.json")
    found, expected = convert(model), convert(TorchModel(rule, {}, None))
    assert recognises(model)
    assert (found.spec.name, found.spec.size) == ("yolov9-t", (640, 640))
    widths = {"box_width": 64, "class_width": 128, "aux_box_width": 64, "aux_class_width": 128}
    assert found.spec.options == {**widths, "box_groups": 4}
    assert found.arrays.keys() == arrays_of(csp.build(found.spec)).keys()
    for name, array in found.arrays.items():
        assert array.dtype == np.float32
        assert np.array_equal(array, expected.arrays[name].astype(np.float16)), name


@pytest.mark.parametrize(("file", "name"), [("yolov9t-coco.pt", "gelan-t"), ("yolov8n-coco.pt", "yolov8-n")])
def test_ultralytics_files_are_recognised(shared, file, name):
    spec = convert(read_torch(shared / "weights" / file)).spec
    assert (spec.name, spec.options) == (name, {"box_width": 64, "class_width": 80, "box_groups": 1})
    assert (len(spec.classes), spec.classes[0], spec.classes[-1]) == (80, "person", "toothbrush")


@pytest.mark.slow
@pytest.mark.parametrize("file", ["yolov9t-coco", "yolov8n-coco"])
def test_coco_weights_propose_what_ultralytics_detects(shared, file):
    weights = convert(read_torch(shared / f"weights/{file}.pt"))
    network = folded(with_arrays(csp.build(weights.spec), weights.arrays))
    detections = json.loads((shared / f"weights/{file}.detections.json").read_text())
    best = max(detections, key=lambda detection: detection["score"])
    image = cv2.imread(str(next((shared / "data/coco-100").rglob(f"{best['image_id']:012}.jpg"))))[..., ::-1]
    ratio = 640 / max(image.shape)
    height, width = (round(side * ratio) for side in image.shape[:2])
    top, left = (640 - height) // 2, (640 - width) // 2
    canvas = np.full((1, 640, 640, 3), 114, np.float32)
    canvas[0, top : top + height, left : left + width] = cv2.resize(image, (width, height))

    boxes, scores = jax.device_get(jax.jit(lambda images: network.decode(network(images)))(jnp.array(canvas)))
    box = (boxes[0, scores[0].max(1).argmax()].reshape(2, 2) - (left, top)) / ratio
    x, y, w, h = best["bbox"]
    assert scores.max() == pytest.approx(best["score"], abs=1e-4)
    np.testing.assert_allclose(box.clip(0, image.shape[1::-1]).ravel(), [x, y, x + w, y + h], atol=0.02)


def test_other_classes_keep_the_towers(yolov8n):
    weights = convert(yolov8n)
    network = csp.build(replace(weights.spec, classes=("cat", "dog")))
    changed = {name for name, array in arrays_of(network).items() if array.shape != weights.arrays[name].shape}
    assert changed == set(network.class_columns())


def test_classes_are_numbered_if_the_names_do_not_fit(yolov8n):
    assert convert(replace(yolov8n, classes=("only",))).spec.classes == tuple(map(str, range(80)))


def test_a_head_with_anchors_is_not_recognised():
    assert not recognises(TorchModel({"model.77.m.0.weight": np.zeros((255, 128, 1, 1))}, {}, None))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.4.cv1.bn.bias": None}, "lacks 'model.4.cv1.bn.bias'"),
        ({"model.22.cv3.0.2.weight": None}, "lacks the kernel 'model.22.cv3.0.2.weight'"),
        ({"model.22.proto.cv1.conv.weight": (64, 64, 3, 3)}, "extra 'model.22.proto"),
        ({"model.1.conv.weight": (32, 16, 5, 5)}, r"'model.1.conv.weight' has the unexpected shape \(32, 16, 5, 5\)"),
        ({"model.22.cv2.0.0.conv.weight": None}, "no YOLOv8, YOLOv9 or GELAN"),
        ({"model.22.cv2.0.1.conv.weight": (64, 8, 3, 3)}, "box_groups"),
    ],
    ids=["missing", "headless", "segmentation", "misshapen", "foreign", "groups"],
)
def test_other_architectures_are_refused(yolov8n, changes, message):
    kept = {name: tensor for name, tensor in yolov8n.tensors.items() if name not in changes}
    added = {name: np.zeros(shape, np.float32) for name, shape in changes.items() if shape}
    with pytest.raises(UserError, match=f"mine.pt .*{message}"):
        convert(replace(yolov8n, tensors=kept | added))


def test_another_activation_is_refused(yolov8n):
    with pytest.raises(UserError, match=r"mine\.pt has the activation ReLU in 'model\.0'"):
        convert(replace(yolov8n, module_types={"model.0.act": "ReLU"}))
