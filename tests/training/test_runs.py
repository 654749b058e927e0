"""Whole runs of a tiny network, in this process."""

import gzip
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

from tests.support import TINY_RUN, losses, metrics, yolojax
from yolojax import config
from yolojax.base import devices
from yolojax.data import shapes
from yolojax.heads import GridHead
from yolojax.plots.draw import save_image
from yolojax.training import fingerprints, loop, run, start
from yolojax.training.lock import locked
from yolojax.weights.reading import read_weights

STEPS = 11
FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture
def train(scenes, tmp_path):
    """Run `TINY_RUN` into `tmp_path / "run"`. Assignments come first among the arguments."""
    return lambda *arguments: yolojax("train", "--data", scenes, "--out", tmp_path / "run", *TINY_RUN, *arguments)


@pytest.fixture
def finished(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def halfway(finished):
    """As if killed after its checkpoint at step 7, while writing a line."""
    shutil.rmtree(finished / "checkpoints" / str(STEPS))
    (finished / "model.safetensors").unlink()
    with (finished / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    return finished


def use_devices(monkeypatch, count):
    mesh = devices.batch_mesh(jax.devices()[:count])
    monkeypatch.setattr(devices, "batch_mesh", lambda *_: mesh)


def assert_identical(ours, theirs):
    assert metrics(ours) == metrics(theirs)
    jax.tree.map(np.testing.assert_array_equal, read_weights(ours).arrays, read_weights(theirs).arrays)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_folder_holds_what_the_manual_says(tiny_run):
    names = {path.name for path in tiny_run.iterdir()}
    assert {"config.yaml", "model.safetensors", "best.safetensors", "curves.png", "predictions.jpg"} <= names
    assert any(name.startswith("events.out.tfevents") for name in names)
    lines = metrics(tiny_run)
    assert [line["step"] for line in lines] == [2, 3, 4, 6, 8, 9, 10, 11]
    assert [line["epoch"] for line in lines if "ap50" in line] == [2, 4]
    assert lines[0]["loss"] == pytest.approx(
        sum(lines[0][f"loss_{n}"] for n in ("coord", "object", "no_object", "class"))
    )
    assert read_weights(tiny_run).spec.classes == shapes.CLASSES


def test_a_streamed_run_equals_a_resident_one(train, tiny_run, tmp_path):
    assert train("data.resident=false") == 0
    assert_identical(tmp_path / "run", tiny_run)


def test_a_large_set_is_decoded_once_the_steps_memory_is_known(train, tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "SMALL_SHARE", 0)
    monkeypatch.setattr(devices, "step_memory", lambda step: devices.host_memory())
    assert train() == 0
    assert "Images are streamed" in capsys.readouterr().out.partition("Compiled")[2]
    assert_identical(tmp_path / "run", tiny_run)


def test_a_resumed_run_equals_an_unbroken_one(train, tiny_run, halfway, capsys):
    assert train() == 0
    assert "resuming after step 7" in capsys.readouterr().out
    assert_identical(halfway, tiny_run)


@pytest.mark.parametrize("count", [1, 2])
def test_a_run_resumes_on_another_number_of_devices(train, tiny_run, halfway, monkeypatch, count):
    use_devices(monkeypatch, count)
    assert train() == 0
    np.testing.assert_allclose(losses(halfway), losses(tiny_run), rtol=1e-4)


def test_one_device_takes_the_steps_of_four(train, tiny_run, tmp_path, monkeypatch):
    use_devices(monkeypatch, 1)
    assert train("data.resident=false") == 0
    np.testing.assert_allclose(losses(tmp_path / "run"), losses(tiny_run), rtol=1e-3)


def test_a_runs_config_repeats_it(tiny_run, tmp_path):
    assert yolojax("train", tiny_run / "config.yaml", "--out", tmp_path) == 0
    assert_identical(tmp_path, tiny_run)


def test_a_runs_config_means_the_folder_that_it_lies_in(tiny_run, halfway):
    before = contents(tiny_run)
    assert yolojax("train", halfway / "config.yaml") == 0
    assert contents(tiny_run) == before
    assert_identical(halfway, tiny_run)


def test_epochs_paths_logging_and_the_micro_batch_may_change(train, scenes, finished, tiny_run, tmp_path):
    moved = shutil.copytree(scenes, tmp_path / "moved")
    assert train("micro_batch=4", "--epochs", "6", "--data", moved, "--profile") == 0
    assert metrics(finished)[:8] == metrics(tiny_run)
    assert metrics(finished)[-1]["epoch"] == 6
    (trace,) = finished.glob("profile/**/*.xplane.pb")
    assert all(scope in trace.read_bytes() for scope in (b"/augment/", b"(network)", b"(loss)", b"/optimizer/"))
    events = json.loads(gzip.decompress(next(finished.glob("profile/**/*.trace.json.gz")).read_bytes()))["traceEvents"]
    assert {event.get("name", "").partition("/")[0] for event in events} >= {"augment", "network", "loss", "optimizer"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--seed", "5"], "seed (was 0, now 5)"),
        (["schedule.rate=0.5"], "schedule.rate"),
        (["--epochs", "1"], "raise --epochs"),
    ],
)
def test_other_changes_are_refused_by_name_and_nothing_is_touched(train, finished, capsys, change, named):
    before = contents(finished)
    assert train(*change) == 1
    assert named in capsys.readouterr().err
    assert contents(finished) == before


def test_changed_data_is_noticed(train, scenes, finished, tmp_path, capsys):
    changed = shutil.copytree(scenes, tmp_path / "changed")
    (changed / "labels/train/3.txt").write_text("0 0.5 0.5 0.2 0.2")
    assert train("--data", changed) == 1
    assert "the data" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["config.yaml", "predictions.jpg"])
def test_a_strangers_files_are_not_overwritten(train, tmp_path, capsys, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine: true")
    assert train() == 1
    assert "choose another --out" in capsys.readouterr().err
    assert yaml.safe_load((tmp_path / "run" / name).read_text()) == {"mine": True}


def test_two_live_runs_cannot_share_a_folder(train, finished, capsys):
    with locked(finished):
        assert train() == 1
    assert "another run" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["a flipped bit", "truncation", "a lost record"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(train, tiny_run, finished, capsys, damage):
    newest = finished / "checkpoints" / str(STEPS)
    largest = max(contents(newest), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    if damage == "a lost record":
        shutil.rmtree(newest / "record")
    else:
        largest.write_bytes(content if damage == "a flipped bit" else content[:100])
    assert train() == 0
    assert f"Checkpoint {STEPS} is damaged" in capsys.readouterr().out
    assert_identical(finished, tiny_run)


def poison(monkeypatch, steps):
    """Make these steps non-finite, by weights that are NaN for that step alone."""
    launch = loop.Loop._launch

    def poisoned(self, step, windows):
        window = next(windows)
        if step in steps:
            good, self.state = (
                self.state,
                self.state._replace(weights=jax.tree.map(lambda x: x * jnp.nan, self.state.weights)),
            )
            launch(self, step, iter([window]))
            self.state = self.state._replace(weights=good.weights)
        else:
            launch(self, step, iter([window]))

    monkeypatch.setattr(loop.Loop, "_launch", poisoned)


def test_non_finite_steps_are_counted_and_the_run_goes_on(train, tmp_path, monkeypatch):
    poison(monkeypatch, {2, 5})
    assert train() == 0
    assert metrics(tmp_path / "run")[-1]["skipped_steps"] == 2
    assert all(np.isfinite(array).all() for array in read_weights(tmp_path / "run").arrays.values())


def test_a_streak_of_non_finite_steps_stops_the_run_and_spares_the_checkpoints(train, finished, monkeypatch, capsys):
    before = contents(finished / "checkpoints")
    poison(monkeypatch, range(STEPS, 1000))
    assert train("logging.checkpoint_steps=1", "--epochs", "50") == 1
    assert "non-finite" in capsys.readouterr().err
    assert contents(finished / "checkpoints") == before


@pytest.mark.parametrize("steps", [range(STEPS), range(1, STEPS), range(8, STEPS), range(0, STEPS, 2)])
def test_a_short_run_that_diverges_fails_and_leaves_no_result(train, tmp_path, monkeypatch, capsys, steps):
    poison(monkeypatch, steps)
    assert train() == 1
    assert "non-finite" in capsys.readouterr().err
    assert not (tmp_path / "run/model.safetensors").exists()


def test_one_non_finite_step_at_the_very_end_costs_nothing(train, tmp_path, monkeypatch):
    poison(monkeypatch, {STEPS - 1})
    assert train() == 0
    assert (tmp_path / "run/checkpoints" / str(STEPS)).exists()


def test_checkpoints_are_taken_by_the_clock(train, tmp_path):
    assert train("logging.checkpoint_minutes=1e-9") == 0
    assert len(list((tmp_path / "run/checkpoints").iterdir())) == 2


def test_a_run_without_gains_stops_early_and_stands_for_its_best_weights(train, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "fitness", lambda scores: 0.5)
    assert train("patience=2", "--epochs", "50") == 0
    assert metrics(tmp_path / "run")[-1]["epoch"] == 4
    assert train("patience=2", "--epochs", "50") == 0
    final, best = (read_weights(tmp_path / "run" / name).arrays for name in ("", "best.safetensors"))
    jax.tree.map(np.testing.assert_array_equal, final, best)


def test_resuming_redoes_no_initialisation(train, tiny_run, tmp_path, monkeypatch, capsys):
    init = shutil.copy(tiny_run / "model.safetensors", tmp_path / "init.safetensors")
    assert train("--init", init) == 0
    with monkeypatch.context() as patch:
        for owner, name in [
            *((module, "read_weights") for module in (config, fingerprints)),
            (start, "initialised"),
            (GridHead, "diagnose"),
        ]:
            patch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} was called"))
        assert train("--init", init, "--epochs", 5) == 0
    shutil.copy(FORMAT_1 / "run/model.safetensors", init)
    assert train("--init", init, "--epochs", 6) == 1
    assert "the --init weights" in capsys.readouterr().err
    init.unlink()
    assert yolojax("train", tmp_path / "run/config.yaml", "--epochs", 6) == 0
    assert metrics(tmp_path / "run")[-1]["epoch"] == 6


def test_chosen_classes_must_be_in_the_validation_images(train, scenes, tmp_path, capsys):
    changed = shutil.copytree(scenes, tmp_path / "changed")
    for file in changed.glob("labels/val/*"):
        file.write_text("0 0.5 0.5 0.2 0.2")
    assert train("data.classes=square", "--data", changed) == 1
    assert "validation images hold no object" in capsys.readouterr().err


def test_running_out_of_memory_names_a_batch_to_try(train, monkeypatch, capsys):
    monkeypatch.setattr(run, "make_step", lambda *_: jnp.zeros((2**30, 2**18)).block_until_ready())
    assert train() == 1
    assert "micro_batch=4" in capsys.readouterr().err


def test_pretraining_and_carrying_the_trunk_into_detection(train, tmp_path, capsys, monkeypatch):
    for index, sample in enumerate(s for s in shapes.scenes("val", False).samples if len(s.labels) == 1):
        split = "train" if index % 4 else "val"
        save_image(
            tmp_path / "classes" / split / shapes.CLASSES[sample.labels[0]] / f"{index}.png", sample.picture.read()
        )
    trunk = tmp_path / "trunk"
    assert (
        yolojax(
            "train",
            "--model",
            "yolov1-mini-classifier",
            "--data",
            tmp_path / "classes",
            "--size",
            "32",
            "--epochs",
            "2",
            "--out",
            trunk,
        )
        == 0
    )
    assert 0 < metrics(trunk)[-1]["top1"] <= metrics(trunk)[-1]["top5"] == 1
    assert train("freeze=trunk", "data.classes=[triangle,circle]", "--init", trunk) == 0
    assert "the rest, in added, head, start afresh" in capsys.readouterr().out
    before, after = read_weights(trunk), read_weights(tmp_path / "run")
    assert after.spec.classes == ("triangle", "circle")
    for name in (name for name in before.arrays if name.startswith("trunk.")):
        np.testing.assert_array_equal(after.arrays[name], before.arrays[name])
