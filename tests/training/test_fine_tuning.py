"""What a run does with weights that know something already."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
import yaml

from tests.support import metrics, yolojax
from yolojax import config
from yolojax.data import shapes
from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import build
from yolojax.training.plan import training_tiles
from yolojax.training.schedule import cautious_share, epochs_for
from yolojax.training.start import fresh_parts
from yolojax.weights import native
from yolojax.weights.reading import read_weights
from yolojax.weights.stored import Weights

TINY = ["--size", 32, "--batch", 8]
TRANSFER = ["optimizer.name=muon", "transfer.keep_statistics=true", "transfer.new_class_factor=25"]


def settings(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def test_fresh_parts_are_the_fewest_that_cover_new_layers():
    names = [f"{layer}.{own}" for layer in ("a.0", "a.1", "a.10", "b.0", "b.1") for own in ("kernel", "norm.mean")]
    assert fresh_parts(names, ["a.1.kernel", "b.0.kernel", "b.1.kernel"]) == ("a.1", "b")
    assert fresh_parts(names, ["a.0.norm.mean"]) == ("a.0.norm",)


def test_the_rate_falls_with_what_the_weights_know_and_with_few_images_or_objects():
    assert 0.1 == cautious_share(0.6, 1, 8) < cautious_share(0.2, 1, 8) < cautious_share(0, 1, 8) == 1
    assert cautious_share(0.6, 1, 8) < cautious_share(0.6, 60, 8) < cautious_share(0.6, 500, 8) == 1
    assert [cautious_share(0, 500, objects) for objects in (0.01, 2, 100)] == [0.4, 0.5, 1]


def test_a_larger_set_gets_more_steps_in_fewer_epochs():
    assert [epochs_for(images, 14) for images in (62, 1000, 16_000, 10**9)] == [28, 14, 7, 1]


def test_the_length_follows_the_data_unless_epochs_are_given(scenes, tmp_path):
    command = [
        "train",
        "--model",
        "yolov1-mini",
        *TINY,
        "--data",
        scenes,
        "--out",
        tmp_path,
        "--set",
        "typical_epochs=1",
    ]
    assert yolojax(*command) == 0
    assert metrics(tmp_path)[-1]["epoch"] == settings(tmp_path)["epochs"] == epochs_for(22, 1) == 3
    assert yolojax(*command, "--epochs", 4) == 0
    assert metrics(tmp_path)[-1]["epoch"] == 4


@pytest.fixture(scope="module")
def fine_tune(tiny_run, scenes, tmp_path_factory):
    """From weights that know the last class by another name."""
    weights, init = read_weights(tiny_run), tmp_path_factory.mktemp("init") / "init.safetensors"
    spec = replace(weights.spec, classes=(*weights.spec.classes[:-1], "other"))
    native.write(init, Weights(spec, weights.arrays))
    command = ["train", "--init", init, *TINY, "--data", scenes, "--epochs", 2]
    return lambda out, *more: yolojax(*command, "--out", out, "--set", *TRANSFER, *more)


def test_statistics_are_kept_and_a_new_class_learns_faster(fine_tune, tiny_run, tmp_path, capsys):
    assert fine_tune(tmp_path, "schedule.rate=1e-5") == 0
    assert "The starting weights score ap 0." in capsys.readouterr().out
    before, after = read_weights(tiny_run), read_weights(tmp_path).arrays
    assert settings(tmp_path)["transfer"]["new_classes"] == [before.spec.classes[-1]]
    for name, array in before.arrays.items():
        assert np.array_equal(array, after[name]) == name.endswith((".mean", ".var")), name
    old = before.arrays["head.output.kernel"][0, 0]
    start = np.column_stack([old[:, :-1], old[:, -len(before.spec.classes) :].mean(1)])
    moved = np.abs(after["head.output.kernel"][0, 0] - start).mean(0)
    most = 6 * 1e-5  # that Adam can move a weight in six steps at the rate
    assert moved[:-1].max() < most < moved[-1] / 2


def test_a_cautious_run_resumes_exactly_and_says_if_it_gained_nothing(fine_tune, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("yolojax.training.loop.cautious_share", lambda *_: 0.5)
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    chosen = "transfer.cautious=true", "logging.checkpoint_steps=3", "schedule.rate=1e-5"
    assert fine_tune(whole, *chosen) == 0
    assert "learn at 50% of the rate" in capsys.readouterr().out
    assert metrics(whole)[0]["rate"] <= 0.5e-5

    shutil.copytree(whole, resumed)
    shutil.rmtree(resumed / "checkpoints/6")
    monkeypatch.setattr("yolojax.training.run.fitness", lambda _: 0)
    assert fine_tune(resumed, *chosen) == 0
    printed = "".join(capsys.readouterr())
    assert "resuming after step 3" in printed
    assert "did not beat the starting weights" in printed
    assert metrics(resumed) == metrics(whole)
    jax.tree.map(np.testing.assert_array_equal, read_weights(resumed).arrays, read_weights(whole).arrays)


def test_a_run_keeps_the_defaults_that_it_began_with(scenes, tmp_path, monkeypatch):
    run = tmp_path / "run"
    command = ["train", "--model", "yolov1-mini", *TINY, "--data", scenes]
    assert yolojax(*command, "--out", run) == 0
    began = settings(run)
    shutil.copytree(config.DEFAULTS, tmp_path / "defaults")
    newer = '"*": {epochs: 1, optimizer: {name: sgd}, transfer: {keep_statistics: true}}'
    (tmp_path / "defaults/then.yaml").write_text(newer)
    monkeypatch.setattr(config, "DEFAULTS", tmp_path / "defaults")
    for _ in range(2):
        assert yolojax(*command, "--out", run) == 0
        assert settings(run) == began
    assert yolojax(*command, "--out", run, "--set", "optimizer.name=sgd") == 1

    del began["transfer"]  # as in a run from before that group
    (run / "config.yaml").write_text(yaml.safe_dump(began))
    assert not config.configure(str(run / "config.yaml"), {})[0].transfer.keep_statistics


@pytest.mark.slow
def test_coco_weights_survive_fifty_images_and_learn_a_class_that_they_lack(shared, tmp_path):
    from yolojax import fit, load

    data, weights = shared / "data/coco-100", read_weights(shared / "weights/yolov8n-coco.pt")
    spec = replace(weights.spec, classes=("forgotten", *weights.spec.classes[1:]))
    native.write(tmp_path / "init.safetensors", Weights(spec, weights.arrays))
    before = load(shared / "weights/yolov8n-coco.pt", size=320).evaluate(data)
    after = fit(init=tmp_path / "init.safetensors", data=data, size=320, epochs=8, out=tmp_path / "run").detector
    after = after.evaluate(data)
    assert after["ap"] > before["ap"] - 0.02
    assert after["per_class"]["person"]["ap"] > 0.75 * before["per_class"]["person"]["ap"]


@pytest.mark.parametrize(
    ("sides", "size", "trained_at"),
    [
        ([(1080, 1920)], "320", (192, 320)),
        ([(1080, 1920), (480, 640)], "320", (256, 320)),
        ([(480, 640), (640, 480)], "320", (320, 320)),
        ([(1080, 1920)], "320x320", (320, 320)),
    ],
)
def test_training_leaves_off_the_padding_that_all_images_have(sides, size, trained_at):
    chosen, _ = config.configure(None, {"model": "yolov8-n", "size": size, "data.source": "-"})
    scenes = shapes.scenes("val", dense=False)
    dataset = replace(scenes, samples=[replace(scenes.samples[0], height=h, width=w) for h, w in sides])
    network = build(ModelSpec("yolov8-n", chosen.size, scenes.classes, exact_size=chosen.exact_size))
    tiles = training_tiles(dataset, network, chosen)
    assert tiles.size == trained_at
    assert all(max(fit.scaled) == 320 for fit in tiles.fits)
