"""The commands and `yolojax.load`, as a user meets them."""

import json
import shutil
import subprocess
import sys

import cv2
import jax
import numpy as np
import pytest

import yolojax as package
from tests.support import TINY_RUN, metrics, yolojax
from yolojax.config import RECIPES, configure
from yolojax.data.sources import open_data
from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import SHIPPED, build


@pytest.fixture
def refused(capsys, monkeypatch, tmp_path):
    """Run a command that must fail in one line, before it compiles or writes anything, and return that line."""
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("it compiled"))
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        assert yolojax(*arguments) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert not (tmp_path / "runs").exists()
        return line

    return run


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train --model yolov1-mini --data nowhere", "nowhere"),
        ("train --model yolov9t --data shapes", "'yolov9t'; did you mean 'yolov9-t'"),
        ("train --set augment.mosiac=1", "'augment.mosiac'; did you mean 'augment.mosaic'"),
        ("train --set loss.cord=1", "loss.cord"),
        ("train --set options.boxes=0", "options.boxes"),
        ("train --set epochs", "KEY=VALUE"),
        ("train --set augment=3", "augment"),
        ("train --epochs 0", "epochs"),
        ("train --size 60", "60x60 is not a multiple of 8"),
        ("train --size big", "size"),
        ("train --batch 6", "try 4 or 8"),
        ("train --set micro_batch=12", "micro_batch"),
        ("train --data somewhere", "--model"),
        ("train --model gelan-t", "--data"),
        ("train missing.yaml", "missing.yaml"),
        ("train --init missing.pt --data shapes", "missing.pt"),
        ("train --model yolov1-mini-classifier --data shapes", "class folders"),
        ("train --set freeze=spine", "spine"),
        ("evaluate missing.safetensors --data shapes", "missing.safetensors"),
        ("evaluate --data shapes", "--detections"),
        ("check nowhere", "nowhere"),
        ("bench --model yolov5", "yolov5"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(refused, arguments, named):
    assert named in refused(*arguments.split())


@pytest.fixture
def broken(scenes, tmp_path):
    folder = shutil.copytree(scenes, tmp_path / "broken")
    (folder / "images/train/1.png").write_bytes(b"not an image")
    (folder / "labels/train/2.txt").write_text("7 0.5 0.5 0.1 0.1")
    return folder


def test_broken_files_are_named(refused, broken):
    assert "1.png" in refused("train", *TINY_RUN, "--data", broken)


@pytest.mark.parametrize("split", ["train", "val"])
def test_damage_that_only_decoding_shows_is_named_or_skipped(scenes, tmp_path, capsys, split):
    folder = shutil.copytree(scenes, tmp_path / "damaged")
    content = (file := folder / "images" / split / "4.png").read_bytes()
    file.write_bytes(content[:60] + bytes(40) + content[100:])
    assert yolojax("train", *TINY_RUN, "--data", folder, "--out", tmp_path / "run") == 1
    said = capsys.readouterr()
    assert "4.png" in said.err
    assert "Compiled" not in said.out
    assert [problem.file for problem in open_data(str(folder), skip_bad=True).problems] == [str(file)]


def test_skip_bad_lists_broken_files_and_goes_on(broken, tmp_path, capsys):
    assert yolojax("train", *TINY_RUN, "--data", broken, "--skip-bad", "--out", tmp_path / "run") == 0
    output = capsys.readouterr().out
    assert all(part in output for part in ("1.png", "2.txt", "20 training images", "lost to cell collisions"))


def test_check_reports_counts_problems_duplicates_and_lost_objects(broken, tmp_path):
    cv2.imwrite(
        str(broken / "images/val/again.jpg"),
        cv2.imread(str(broken / "images/train/5.png")),
        [cv2.IMWRITE_JPEG_QUALITY, 98],
    )
    assert yolojax("check", broken, "--model", "yolov1-mini", "--out", tmp_path, "--json", tmp_path / "check.json") == 1
    found = json.loads((tmp_path / "check.json").read_text())
    assert found["classes"] == ["circle", "square", "triangle"]
    assert (found["splits"]["train"]["images"], found["splits"]["val"]["images"]) == (20, 8)
    assert found["splits"]["val"]["boxes"] == sum(len(f.read_text().splitlines()) for f in broken.glob("labels/val/*"))
    assert [problem["file"].rsplit("/")[-1] for problem in found["problems"]] == ["1.png", "2.txt"]
    assert [[member["split"] for member in pair] for pair in found["duplicates"]] == [["train", "val"]]
    assert "lost_at_S=7" in found["model"]
    assert cv2.imread(str(tmp_path / "samples.jpg")).shape[0] > 1000


def test_evaluate_repeats_the_runs_validation_and_its_saved_detections_score_alike(tiny_run, scenes, tmp_path):
    def scores(*arguments):
        assert yolojax("evaluate", "--data", scenes, "--json", tmp_path / "scores.json", *arguments) == 0
        return json.loads((tmp_path / "scores.json").read_text())

    direct = scores(tiny_run, "--save-detections", tmp_path / "found.json", "--report", tmp_path / "report")
    assert {"ap", "ap50", "ap75", "voc07_map", "voc_map", "per_class"} <= direct.keys()
    assert direct["ap50"] == pytest.approx(metrics(tiny_run)[-1]["ap50"])
    assert (tmp_path / "report/confusion.png").exists()
    assert scores("--detections", tmp_path / "found.json")["ap50"] == pytest.approx(direct["ap50"], abs=1e-3)
    assert scores(tiny_run, "--detections", tmp_path / "found.json")["ap50"] == pytest.approx(direct["ap50"], abs=0.02)


def test_evaluate_matches_classes_by_name(tiny_run, scenes, tmp_path, refused):
    renamed = shutil.copytree(scenes, tmp_path / "renamed")
    (renamed / "data.yaml").write_text("val: images/val\ntrain: images/train\nnames: [cat, dog, eel]")
    assert "'circle'" in refused("evaluate", tiny_run, "--data", renamed)


def test_a_one_class_model_is_scored_on_one_class_whatever_its_name(scenes, tmp_path, capsys):
    renamed = shutil.copytree(scenes, tmp_path / "renamed")
    (renamed / "data.yaml").write_text("val: images/val\ntrain: images/train\nnames: [item]")
    for file in renamed.glob("labels/*/*"):
        file.write_text("\n".join("0" + line[1:] for line in file.read_text().splitlines()))
    assert yolojax("train", *TINY_RUN, "--epochs", 12, "--data", renamed, "--out", tmp_path / "run") == 0
    (renamed / "data.yaml").write_text("val: images/val\ntrain: images/train\nnames: [stop sign]")
    assert yolojax("evaluate", tmp_path / "run", "--data", renamed, "--json", tmp_path / "scores.json") == 0
    assert "only class, 'item', is scored as 'stop sign'" in capsys.readouterr().out
    scores = json.loads((tmp_path / "scores.json").read_text())["per_class"]["stop sign"]
    assert 0 < scores["ap50"] == pytest.approx(metrics(tmp_path / "run")[-1]["ap50"])


def test_the_dense_scenes_lose_objects_to_shared_cells(tmp_path):
    assert yolojax("check", "shapes-dense", "--model", "yolov1-mini", "--out", tmp_path, "--json", tmp_path / "c") == 0
    lost = json.loads((tmp_path / "c").read_text())["model"]
    assert lost["lost_at_S=4"] > lost["lost"] > 0.1 > lost["lost_at_S=14"]


def test_load_takes_paths_and_arrays_alike(tiny_run, scenes):
    detector, path = package.load(tiny_run, score=0.0), scenes / "images/val/0.png"
    array = cv2.imread(str(path))[..., ::-1]
    from_path, from_array, enlarged = detector([path, array, array.repeat(2, 0).repeat(2, 1)])
    (alone,) = detector(str(path))
    assert len(from_path) > 0
    assert from_path.names == [detector.classes[label] for label in from_path.labels]
    assert (np.diff(from_path.scores) <= 0).all()
    for other, scale in ((from_array, 1), (alone, 1), (enlarged, 2)):
        np.testing.assert_allclose(other.boxes[:3] / scale, from_path.boxes[:3], atol=0.1)
    assert from_path.draw().shape == array.shape
    assert detector([]) == []


def test_help_imports_nothing_heavy():
    program = "import sys, yolojax.__main__; print({'jax', 'numpy', 'cv2', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("recipe", sorted(file.stem for file in RECIPES.glob("*.yaml")))
def test_every_recipe_fits_its_model(recipe):
    config, _ = configure(recipe, {})
    network = build(ModelSpec(config.model, config.size, ("a",), config.options))
    assert config.size[0] % network.stride == 0
    assert config.data.train and config.data.val
    assert config.optimizer.name != "adamw", "the small-data defaults must not leak in"


def test_every_model_has_defaults():
    for model in SHIPPED:
        config, _ = configure(None, {"model": model, "data.source": "-"})
        assert config.augment.flip == 0.5


def test_set_keeps_text_as_text():
    config, _ = configure(None, {}, ["data.classes=[no, 007, 1e3]", "out=2024", "schedule.rate=1e-4", "size=64x96"])
    assert (config.data.classes, config.out, config.schedule.rate, config.size) == (
        ("no", "007", "1e3"),
        "2024",
        1e-4,
        (64, 96),
    )
