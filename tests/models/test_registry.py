"""Models of the user's own, whose bodies are made of Flax's layers."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

import yolojax
from tests import support
from yolojax import AnchorHead, GridHead, Network, PointHead, UserError
from yolojax.models import registry
from yolojax.weights.reading import read_weights

RUN = {"size": 32, "batch": 8, "epochs": 2, "progress": False}
SETTINGS = {"logging.every_steps": 1, "augment.mosaic": 0, "schedule.rate": 1e-3}


class Body(nnx.Module):
    def __init__(self, rngs):
        self.stem = nnx.Conv(3, 8, (4, 4), strides=4, rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.head = nnx.Conv(8, 16, (3, 3), strides=2, rngs=rngs)

    def __call__(self, images):
        fine = self.dropout(nnx.relu(self.norm(self.stem(images))))
        return [fine, nnx.relu(self.head(fine))]


def under(head, widths=(8, 16), strides=(4, 8)):
    return lambda spec, rngs: Network(Body(rngs), head(spec, widths, strides))


build = under(GridHead)


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    with jax.numpy_rank_promotion("allow"):  # as Flax's layers need
        yield


@pytest.mark.parametrize(
    "head", [GridHead, *(pytest.param(h, marks=pytest.mark.slow) for h in (AnchorHead, PointHead))]
)
def test_it_trains_resumes_evaluates_and_exports_under_any_head(head, scenes, tmp_path):
    yolojax.register("mine", under(head))
    assert yolojax.list_models()[-1] == "mine"
    keywords = RUN | {"model": "mine", "data": scenes, "settings": SETTINGS}
    whole = yolojax.fit(**keywords, out=tmp_path / "whole")
    yolojax.fit(**keywords, out=tmp_path / "broken", callbacks=[lambda line: line["step"] == 2])
    yolojax.fit(**keywords, out=tmp_path / "broken")
    assert support.metrics(tmp_path / "broken") == support.metrics(whole.folder)
    assert whole.history[-1]["skipped_steps"] == 0

    arrays, fresh = read_weights(whole.folder).arrays, yolojax.create("mine", whole.detector.classes)
    assert arrays["body.norm.mean"].any()
    assert 0 < np.abs(arrays["body.stem.kernel"] - fresh.body.stem.kernel[...]).max() < 0.05
    detector = yolojax.load(whole.folder)
    assert detector.evaluate(scenes)["ap"] == pytest.approx(whole.history[-1]["ap"])
    for name in ("a.onnx", "a.stablehlo", "a.safetensors"):  # each is written only if it gives the same outputs
        assert detector.export(tmp_path / name).stat().st_size > 4 * sum(map(np.size, arrays.values())) / 2


def test_a_frozen_body_keeps_its_weights_and_statistics(scenes, tmp_path):
    yolojax.register("mine", build)
    run = yolojax.fit(**RUN, model="mine", data=scenes, out=tmp_path, seed=3, settings={"freeze": "body"})
    arrays, fresh = read_weights(tmp_path).arrays, yolojax.create("mine", run.detector.classes, seed=3)
    np.testing.assert_array_equal(arrays["body.stem.kernel"], fresh.body.stem.kernel[...])
    assert not arrays["body.norm.mean"].any()
    assert not np.array_equal(arrays["head.output.kernel"], fresh.head.output.kernel[...])


def test_the_key_decides_flaxs_dropout():
    yolojax.register("mine", build)
    model, images = yolojax.create("mine", ["a"]), np.random.default_rng(0).uniform(0, 255, (2, 16, 16, 3))
    first, same, other = (nnx.clone(model)(images, jax.random.key(seed)).classes for seed in (0, 0, 1))
    assert np.array_equal(first, same) and not np.array_equal(first, other)


def test_only_the_user_causes_an_import(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("own_model.py").write_text("from tests.models.test_registry import build\n")
    flags = "--data", scenes, "--size", 32, "--model", "own_model:build"
    assert support.yolojax("train", *flags, "--batch", 8, "--epochs", 1, "--out", "run") == 0

    del sys.modules["own_model"], registry._registered["own_model:build"]
    with pytest.raises(UserError, match=r"unknown model 'own_model:build'.*yolojax\.register"):
        yolojax.load("run")
    assert support.yolojax("train", "--init", "run", "--data", scenes) == 1
    assert "own_model" not in sys.modules
    assert support.yolojax("evaluate", "run", *flags) == 0
    del sys.modules["own_model"]


def test_weights_of_a_registered_name_open_by_the_import_path(tmp_path):
    yolojax.register("mine", build)
    file = yolojax.load(yolojax.create("mine", ["a"], size=32)).export(tmp_path / "mine.safetensors")
    registry._registered.clear()
    assert yolojax.load(file, model=f"{__name__}:build").classes == ("a",)


@pytest.mark.parametrize(
    ("builder", "cause"),
    [
        (lambda spec, rngs: Body(rngs), "returns a Body, not a yolojax.Network"),
        (under(PointHead, strides=(8, 16)), r"shapes \[\(1, 4, 4, 8\).*returns \[\(1, 8, 8, 8\)"),
        (under(AnchorHead, widths=(8, 32)), "widths and strides need"),
        (under(GridHead, widths=(16,)), "1 widths but 2 strides"),
    ],
)
def test_a_body_that_does_not_fit_its_head_is_refused(builder, cause):
    yolojax.register("mine", builder)
    with pytest.raises(UserError, match=cause):
        yolojax.create("mine", ["a"])(np.zeros((1, 32, 32, 3), np.float32))


def test_a_model_that_ships_cannot_be_replaced():
    with pytest.raises(UserError, match="ships with yolojax"):
        yolojax.register("yolov8-n", build)


@pytest.mark.parametrize("kind", [list, np.array])
def test_anchors_may_be_lists_or_arrays(kind):
    anchors = kind([[[4, 4], [6, 8], [8, 6]], [[12, 12], [16, 24], [24, 16]]])
    yolojax.register("mine", under(lambda *arguments: AnchorHead(*arguments, anchors)))
    model = yolojax.create("mine", ["a"])
    assert np.array_equal(model.head.anchors, anchors)
    boxes = nnx.jit(lambda model: model.decode(model(np.zeros((1, 16, 16, 3), np.float32))).boxes)(model)
    assert boxes.shape == (1, 3 * (16 + 4), 4)
