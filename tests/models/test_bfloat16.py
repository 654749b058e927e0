"""The forward references and the published weights, at the precision of accelerators."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.models import test_csp as yolov9
from tests.models import test_yolov1 as yolov1
from tests.references import yolov7 as yolov7
from tests.support import finish, start
from tests.weight_rule import relative_error
from yolojax.base import devices
from yolojax.data.images import ImageFile
from yolojax.data.letterbox import Letterbox
from yolojax.nn.arrays import arrays_of, folded, with_arrays
from yolojax.weights.reading import inference_network, read_weights
from yolojax.weights.yolov7_names import convert

TOLERANCE = 0.05  # a rounding errs by up to 2⁻⁸, and some 150 of them lie on a path: √150 / 256


def in_bfloat16(network, images):
    """As a GPU predicts, but rounding after every operation."""
    arrays, images = jax.tree.map(lambda x: jnp.asarray(x, jnp.bfloat16), (arrays_of(network), images))
    run = jax.jit(
        lambda *own: with_arrays(network, own[0])(own[1]), compiler_options={"xla_allow_excess_precision": False}
    )
    with devices.writing_for("gpu"):
        return jax.tree.map(np.float32, run(arrays, images))


def test_yolov1(tmp_path):
    file = yolov1.write_darknet(tmp_path / "tiny.weights", yolov1.REFERENCE / "yolov1-tiny.tensors.json")
    stored = np.load(yolov1.REFERENCE / "yolov1-tiny.forward.npz")
    found = in_bfloat16(inference_network(read_weights(file, "yolov1-darknet-tiny")), stored["image"][None])
    assert 0 < relative_error(np.concatenate([part.ravel() for part in found[::-1]]), stored["output"]) < TOLERANCE


def test_yolov7():
    stored = np.load(yolov7.REFERENCE / "tiny.forward.npz")
    network = folded(yolov7.network_of(convert(yolov7.rule_model("tiny", yolov7.REFERENCE))))
    errors = list(
        map(relative_error, in_bfloat16(network, stored["input"]).lead, yolov7.stored_outputs(stored).lead, strict=True)
    )
    assert 0 < max(errors) < TOLERANCE


def test_yolov8():
    variant = "ultralytics-yolov8n"
    stored = np.load(yolov9.REFERENCE / f"{variant}.forward.npz")
    head = in_bfloat16(folded(yolov9.rule_network(yolov9.REFERENCE, variant)[1]), stored["input"])[0]
    for level, edges, classes in zip((3, 4, 5), *head, strict=True):
        assert 0 < relative_error(np.concatenate([edges, classes], -1), stored[f"lead_p{level}"]) < TOLERANCE


@pytest.mark.slow
def test_gelan(shared):
    """By trained weights and photographs, since the reference's random weights magnify one rounding to 6-29%.

    Maps are compared as wholes: rounding the weights alone, in float32, moves single logits by 10% of the largest.
    """
    network = inference_network(read_weights(shared / "weights/yolov9t-coco.pt"))
    photos = map(ImageFile, sorted((shared / "data/coco-100").rglob("*.jpg"))[:4])
    images = np.float32([Letterbox.of(photo.size(), (192, 256), letterbox=True).pixels(photo) for photo in photos])
    expected = jax.jit(lambda arrays, images: with_arrays(network, arrays)(images))(arrays_of(network), images)
    found = jax.tree.map(jnp.asarray, in_bfloat16(network, images))
    for ours, exact in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert 0 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < TOLERANCE
    found, expected = network.decode(found), network.decode(expected)
    confident = expected.scores.max(2) > network.head.prediction_score
    assert confident.sum() > 20 and relative_error(found.boxes[confident], expected.boxes[confident]) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "ap"), [("yolov9t-coco.pt", 0.4515), ("yolov8n-coco.pt", 0.4294)])
def test_published_weights_lose_no_ap(shared, tmp_path, weights, ap):
    inputs = shared / "weights" / weights, "--data", shared / "data/coco-100", "--size", "640x640"
    finish(start("evaluate", *inputs, "--precision", "bfloat16", "--json", tmp_path / "scores.json"))
    assert json.loads((tmp_path / "scores.json").read_text())["ap"] > ap - 0.005
