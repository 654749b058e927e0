"""The Python interface: `fit`, a detector's methods, and `create`."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import yolojax
from tests import support
from yolojax import Objects, UserError
from yolojax.augment import AugmentSettings, augment_batch
from yolojax.base import signals
from yolojax.nn.arrays import arrays_of

SETTINGS = {"augment.mosaic": 0.8, "augment": {"mixup": 0.2}, "logging.every_steps": 2, "logging.validate_epochs": 2}


@pytest.fixture
def fit(scenes, tmp_path):
    """`support.TINY_RUN`, from Python."""

    def fit(**keywords):
        usual = {"model": "yolov1-mini", "size": 32, "batch": 8, "epochs": 4, "settings": SETTINGS}
        return yolojax.fit(**usual | {"data": scenes, "out": tmp_path / "run"} | keywords)

    return fit


@pytest.fixture(scope="module")
def detector(tiny_run):
    return yolojax.load(tiny_run, score=0)


@pytest.fixture(scope="module")
def image(scenes):
    return scenes / "images/val/0.png"


def test_fit_gives_what_the_command_gives(fit, tiny_run, tmp_path, image, capsys):
    heard = []
    run = fit(callbacks=[heard.append])
    assert run.folder == tmp_path / "run"
    assert support.metrics(run.folder) == support.metrics(tiny_run)
    assert run.history == heard == [json.loads(line) for line in (run.folder / "metrics.jsonl").open()]
    np.testing.assert_array_equal(
        run.detector(image, score=0)[0].boxes, yolojax.load(tiny_run, score=0).one(image).boxes
    )
    assert "epoch 4/4" in capsys.readouterr().out


def test_a_callback_ends_the_run_at_its_line_and_the_same_call_resumes(fit, tiny_run, image):
    run = fit(callbacks=[lambda line: "not True, so it goes on", lambda line: line["step"] == 4])
    assert [line["step"] for line in run.history] == [2, 3, 4]
    assert (run.folder / "checkpoints/4").is_dir()
    np.testing.assert_array_equal(
        run.detector.one(image, score=0).scores, yolojax.load(run.folder)(image, score=0)[0].scores
    )
    heard = []
    assert [line["step"] for line in fit(callbacks=[heard.append]).history] == [2, 3, 4, 6, 8, 9, 10, 11]
    assert heard[0]["step"] == 6
    assert support.metrics(run.folder) == support.metrics(tiny_run)


def test_a_callback_that_fails_loses_no_step(fit, tiny_run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(callbacks=[lambda line: 1 / (line["step"] - 6)])
    assert (tmp_path / "run/checkpoints/6").is_dir()
    assert support.metrics(fit().folder) == support.metrics(tiny_run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_acts_as_the_caller_has_set(fit, tiny_run, tmp_path, number):
    with signals.handled(number, signal.default_int_handler):
        with pytest.raises(KeyboardInterrupt):
            fit(callbacks=[lambda line: line["step"] == 2 and signal.raise_signal(number)])
        assert signal.getsignal(number) is signal.default_int_handler
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["3"]
    assert support.metrics(fit().folder) == support.metrics(tiny_run)


def test_fit_runs_in_threads_and_in_a_notebooks_event_loop(fit, tiny_run, tmp_path, capsys):
    async def cell():
        return fit(out=tmp_path / "notebook", progress=False)

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(fit, progress=False).result(), asyncio.run(cell())]
    assert [support.metrics(run.folder) for run in runs] == [support.metrics(tiny_run)] * 2
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"settings": {"augment.flop": 1}}, "did you mean 'augment.flip'"),
        ({"epochs": 0}, "'epochs' cannot be 0"),
        ({"callbacks": print}, "list of functions"),
        ({"model": "nowhere.at_all:build"}, "cannot be imported"),
    ],
)
def test_fit_names_what_is_wrong_and_writes_nothing(fit, tmp_path, keywords, cause):
    with pytest.raises(UserError, match=cause):
        fit(**keywords)
    assert not list(tmp_path.iterdir())


def test_evaluate_returns_what_the_command_writes_and_prints_nothing(tiny_run, scenes, tmp_path, capfd):
    scores = yolojax.load(tiny_run).evaluate(scenes, split="train", iou=0.6, save_detections=tmp_path / "found.json")
    assert capfd.readouterr() == ("", "")
    assert json.loads((tmp_path / "found.json").read_text())
    flags = "--data", scenes, "--split", "train", "--iou", 0.6, "--json", tmp_path / "scores.json"
    assert support.yolojax("evaluate", tiny_run, *flags) == 0
    assert scores == json.loads((tmp_path / "scores.json").read_text())


def test_the_suffix_of_an_export_gives_its_format(detector, tiny_run, tmp_path):
    assert support.yolojax("export", tiny_run, "--out", tmp_path / "command.onnx") == 0
    assert detector.export(tmp_path / "python.onnx").read_bytes() == (tmp_path / "command.onnx").read_bytes()
    assert yolojax.load(detector.export(tmp_path / "a.safetensors")).classes == detector.classes
    with pytest.raises(UserError, match=r"end the name in \.onnx"):
        detector.export(tmp_path / "model.engine")


def test_an_export_never_replaces_the_weights_that_it_came_from(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tiny_run, tmp_path / "run"))
    detector = yolojax.load(".")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="would overwrite the trained weights"):
        detector.export("run/model.safetensors")


@pytest.mark.parametrize("classes", [["square"], "Square", [1], np.array([1])])
def test_score_and_classes_hold_for_one_call(detector, image, classes):
    everything = detector.one(image)
    least = float(np.median(everything.scores[everything.labels == 1])) - 1e-6
    wanted = everything[(everything.scores > least) & (everything.labels == 1)]
    assert 0 < len(wanted) < len(everything) and set(wanted.names) == {"square"}
    for found in (
        detector(image, score=least, classes=classes)[0],
        detector([image] * 2, score=least, classes=classes)[1],
        next(detector.stream(image, score=least, classes=classes)),
    ):
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-3)
    assert len(detector.one(image)) == len(everything)
    assert (wanted.masks, wanted.keypoints, wanted.corners, wanted.track_ids) == (None,) * 4


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"classes": ["cat"]}, "no class 'cat'"), ({"classes": [3]}, "no class 3"), ({"score": 50}, "'score' cannot be")],
)
def test_a_wrong_score_or_class_is_refused(detector, image, keywords, cause):
    with pytest.raises(UserError, match=cause):
        detector(image, **keywords)


def test_importing_and_loading_leave_the_process_alone(tiny_run, image):
    program = """
import logging, os, signal, sys, warnings
import cv2, flax.nnx, jax, optax, PIL.Image  # whose own imports change a few things
jax.devices()

def settings():
    loggers = map(logging.getLogger, ("", "yolojax", "absl", "jax"))
    return {
        **jax.config.values, **os.environ, "path": list(sys.path), "pixels": PIL.Image.MAX_IMAGE_PIXELS,
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "cache": jax._src.compilation_cache.get_executable_and_time, "threads": cv2.getNumThreads(),
        **{each.name: (each.level, each.propagate, list(each.handlers)) for each in loggers},
    }

before = settings()
import yolojax
yolojax.load(sys.argv[1])(sys.argv[2])
print(*sorted(key for key, value in settings().items() if before.get(key) != value), end="")
"""

    def changed(**environment):
        others = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
        command = [sys.executable, "-c", program, tiny_run, image]
        return subprocess.check_output(command, env=others | environment, cwd=Path(__file__).parents[1], text=True)

    cache = os.environ["JAX_COMPILATION_CACHE_DIR"]
    assert changed(JAX_COMPILATION_CACHE_DIR=cache) == ""
    of_the_cache = "cache jax_compilation_cache_dir jax_persistent_cache_min_compile_time_secs"
    assert changed(XDG_CACHE_HOME=cache) == of_the_cache


def test_a_quiet_fit_prints_nothing_and_leaves_logging_to_the_user(tiny_run, tmp_path):
    program = "import logging, sys, yolojax; yolojax.fit(sys.argv[1], out=sys.argv[2], progress=False)"
    command = [sys.executable, "-c", f"{program}; print(logging.root.handlers)", tiny_run / "config.yaml", tmp_path]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[1], stderr=subprocess.STDOUT) == b"[]\n"


def test_the_version(capsys):
    assert support.yolojax("--version") == 0
    assert capsys.readouterr().out == f"yolojax {yolojax.__version__}\n"


def test_every_public_name_is_there_and_documented():
    assert [name for name in dir(yolojax) if name != "__version__" and not getattr(yolojax, name).__doc__] == []


def test_create_draws_by_its_seed_and_knows_its_options():
    first, same, other = (
        arrays_of(yolojax.create("yolov1-mini", ["a", "b"], seed=seed, boxes=3)) for seed in (0, 0, 1)
    )
    np.testing.assert_equal(jax.device_get(first), jax.device_get(same))
    assert not np.array_equal(first["head.output.kernel"], other["head.output.kernel"])
    assert first["head.output.bias"].shape == (5 * 3 + 2,)
    for classes in ("cat", [], 3, ["a", "a"]):
        with pytest.raises(UserError, match="list of different names"):
            yolojax.create("yolov1-mini", classes)


def test_a_created_model_trains_and_evaluates_as_any_flax_module():
    model, images = (
        yolojax.create("yolov1-mini", ["a"]),
        np.random.default_rng(0).integers(0, 255, (2, 32, 32, 3), "u1"),
    )
    objects = Objects(np.float32([[[2, 2, 20, 20]]] * 2), np.zeros((2, 1), int), np.ones((2, 1), bool))
    loss = nnx.jit(nnx.value_and_grad(lambda model, x: sum(model.loss(model(x), objects).values())))
    value, gradients = loss(model, images.astype(np.float32))
    assert value > 0 and all(np.any(leaf) for leaf in jax.tree.leaves(gradients))
    assert np.any(model.body.trunk.convs[0].norm.mean[...])

    model.eval()
    one_by_one = jax.jit(jax.vmap(lambda image: model.decode(model(image[None])).scores[0]))(images)
    np.testing.assert_allclose(one_by_one, model.decode(model(images)).scores, atol=1e-6)
    found = yolojax.load(model, size=(32, 32), score=0, iou=1).one(images[0])
    assert found.scores[0] == pytest.approx(float(one_by_one[0].max()), abs=1e-6)


@pytest.mark.parametrize("settings", [AugmentSettings(flip=1), AugmentSettings(mosaic=1, mixup=1, zoom=(0.5, 1))])
def test_a_batch_is_augmented_under_jit_vmap_and_grad(settings):
    images = np.zeros((3, 32, 48, 3), np.uint8)
    images[:, 8:24, 4:20] = 255
    objects = Objects(np.float32([[[4, 8, 20, 24]]] * 3), np.zeros((3, 1), int), np.ones((3, 1), bool))
    keys = jax.random.split(jax.random.key(0), 4)
    drawn, moved = jax.jit(jax.vmap(lambda key: augment_batch(images, objects, key, settings)))(keys)
    assert moved.valid.sum() >= 6
    for view, image, row in np.argwhere(moved.valid):
        x, y = yolojax.boxes.centres(moved.boxes[view, image, row]).astype(int)
        assert drawn[view, image, y, x, 0] > (60 if settings.mixup else 254)

    def left_edges(boxes):
        kept = augment_batch(images, objects._replace(boxes=boxes), keys[0], settings)[1]
        return jnp.where(kept.valid, kept.boxes[..., 0], 0).sum()

    gradient = jax.jit(jax.grad(left_edges))(objects.boxes)
    assert np.isfinite(gradient).all() and gradient.any()
