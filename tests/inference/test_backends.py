import numpy as np
import pytest

import yolojax
from yolojax.base import devices
from yolojax.base.errors import UserError
from yolojax.inference.backends import JaxBackend, OnnxBackend


def assert_agree(weights, images, **options):
    by_onnx, by_jax = (yolojax.load(weights, backend=backend, **options) for backend in ("onnx", "jax"))
    for ours, theirs in zip([by_onnx.one(images[0]), *by_onnx(images)], by_jax([images[0], *images]), strict=True):
        assert len(theirs) > 0
        np.testing.assert_array_equal(ours.labels, theirs.labels)
        np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-3)
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1e-2)


def test_the_backends_agree(tiny_run, scenes):
    assert_agree(tiny_run, sorted(scenes.glob("images/val/*")), score=0.001, limit=3)


@pytest.mark.slow
def test_the_backends_agree_on_photographs_of_several_shapes(shared):
    assert_agree(
        shared / "weights/yolov8n-coco.pt", sorted(shared.glob("data/raccoon/images/*"))[:8], size=320, score=0.1
    )


def test_only_a_shipped_models_file_in_float32_on_a_cpu_gets_onnx_unasked(tiny_run):
    def chosen(weights, **options):
        return type(yolojax.load(weights, **options).engine.backend)

    assert chosen(tiny_run) is OnnxBackend
    assert chosen(tiny_run, precision="bfloat16") is chosen(yolojax.create("yolov1-mini", ["a"])) is JaxBackend
    with devices.writing_for("gpu"):
        assert chosen(tiny_run) is JaxBackend
    with pytest.raises(UserError, match="computes in float32"):
        chosen(tiny_run, precision="bfloat16", backend="onnx")
