"""Files of format 1, which every later version must open. Never regenerate the fixture: add one for a new format."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import yolojax as package
from tests.support import metrics, yolojax
from yolojax.heads.interface import ModelSpec
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.mark.parametrize("weights", ["run", "run/best.safetensors"])
def test_stored_weights_find_what_they_found(weights):
    (found,) = package.load(FIXTURE / weights)(FIXTURE / "scenes/images/train/0.png")
    assert found.names == EXPECTED["names"] != []
    np.testing.assert_allclose(found.boxes, EXPECTED["boxes"], atol=1e-3)
    np.testing.assert_allclose(found.scores, EXPECTED["scores"], atol=1e-4)


def test_a_stored_run_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "copy"))
    assert yolojax("train", "run/config.yaml", "--epochs", "31") == 0
    assert "resuming after step 30" in capsys.readouterr().out
    *before, last = metrics(Path("run"))
    assert before == metrics(FIXTURE / "run")
    assert last["loss"] < before[0]["loss"] / 3


@pytest.mark.parametrize("model", EXPECTED["layouts"])
def test_names_and_shapes_of_stored_arrays_stay(model):
    arrays = arrays_of(build(ModelSpec(model, (448, 448), ("a", "b"))))
    layout = json.dumps(sorted((name, array.shape) for name, array in arrays.items()))
    assert hashlib.sha256(layout.encode()).hexdigest()[:16] == EXPECTED["layouts"][model]


@pytest.mark.parametrize(
    ("metadata", "cut", "cause"),
    [({"format_version": "2"}, 0, "newer"), ({}, 0, "not written by yolojax"), ({}, 3, "not a whole")],
)
def test_files_that_cannot_be_opened_say_why(tmp_path, metadata, cut, cause):
    content = safetensors.numpy.save({"a": np.zeros(4)}, metadata)
    (tmp_path / "x.safetensors").write_bytes(content[: len(content) - cut])
    with pytest.raises(package.UserError, match=rf"x\.safetensors.*{cause}"):
        package.load(tmp_path / "x.safetensors")
