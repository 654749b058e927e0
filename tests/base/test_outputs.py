"""No command writes over an input, labels or weights."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.exports import JPEG, coco_json, voc_xml, write
from tests.support import yolojax
from yolojax.base.outputs import write_json
from yolojax.exporting import self_check
from yolojax.inference.engine import Engine
from yolojax.training import speed

LABELS = {
    "coco/labels.json": coco_json("a.jpg", "b.jpg", categories=[{"id": 1, "name": "circle"}]),
    "other/createml.json": '[\n{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {}}]}]',
    "other/labelme.json": {"shapes": [], "imagePath": "a.jpg"},
    "other/a.xml": voc_xml(),
    "other/a.txt": "0 0.5 0.5 0.5 0.5",
}
COMMANDS = [
    "evaluate run --data coco --json",
    "evaluate run --data coco/labels.json --save-detections",
    "predict run coco --json",
    "check coco --json",
    "bench --model yolov1-mini --json",
    "export run --format onnx --out",
    "export run --format stablehlo --out",
]


@pytest.fixture(autouse=True)
def project(tiny_run, tmp_path, monkeypatch):
    write(tmp_path, LABELS | dict.fromkeys(["coco/a.jpg", "coco/b.jpg", "other/f1.png", "other/samples.jpg"], JPEG))
    shutil.copytree(tiny_run, tmp_path / "run")
    shutil.copy(tiny_run / "model.safetensors", tmp_path / "other/trained.safetensors")
    (tmp_path / "link.json").symlink_to("coco/labels.json")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refused(monkeypatch, capsys):
    for owner, name in ((Engine, "_run"), (self_check, "probe_images"), (speed, "matrix_rate")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("the work started"))

    def run(command):
        before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
        assert yolojax(*command.split()) == 1
        assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_labels_images_and_weights_are_never_replaced(refused, command):
    for path in [*LABELS, "link.json", "coco/a.jpg", "run/best.safetensors", "run/config.yaml", "coco"]:
        assert path in refused(f"{command} {path}")
    assert "is a file, where results need a folder" in refused(f"{command} other/a.txt/results.json")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export run --format safetensors --out other/trained.safetensors", "is there already"),
        ("evaluate run --data coco --report other", "f1.png: is there already"),
        ("check coco --out other", "samples.jpg: is there already"),
        ("evaluate run --data coco --json a.json --save-detections ./a.json", "two results"),
        ("predict run coco --out out --json out/a.jpg", "two results"),
        ("predict run coco --out out --labels coco --json out/model-labelled/annotations.json", "inside another"),
    ],
)
def test_other_clashes_are_refused(refused, command, cause):
    assert cause in refused(command)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{command} results" for command in COMMANDS if not command.startswith("bench")),
        "export run --format safetensors --out folded.safetensors",
        "evaluate run --data coco --report report",
        "check coco --out sheet",
    ],
)
def test_earlier_results_are_replaced(command):
    Path("results").touch()
    assert [yolojax(*command.split()) for _ in range(2)] == [0, 0]


def test_saved_detections_are_an_input_when_they_are_read(capsys):
    assert yolojax("evaluate", "run", "--data", "coco", "--save-detections", "found.json") == 0
    assert yolojax("evaluate", "--detections", "found.json", "--data", "coco", "--json", "found.json") == 1
    assert "is an input" in capsys.readouterr().err


def test_a_link_and_a_files_rights_outlive_a_write():
    Path("real").touch(mode=0o600)
    Path("link").symlink_to("real")
    write_json("link", [1])
    assert Path("link").is_symlink() and json.loads(Path("real").read_text()) == [1]
    assert Path("real").stat().st_mode & 0o777 == 0o600


def test_results_may_go_to_a_pipe_and_names_survive_an_ascii_locale():
    labels = coco_json("猫.jpg", "é.jpg", categories=[{"id": 1, "name": "кот"}])
    write(Path("звери"), {"labels.json": labels, "猫.jpg": JPEG, "é.jpg": JPEG})
    ascii_only = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    command = [sys.executable, "-m", "yolojax.check", "звери", "--json", "/dev/stdout"]
    for variables in (ascii_only, ascii_only | {"PYTHONIOENCODING": "ascii"}):
        said = subprocess.check_output(command, env=os.environ | variables, encoding="utf-8")
        assert json.loads(said[said.index("{") :])["classes"] == ["кот"]
