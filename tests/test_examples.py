import os
import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def example(name, *arguments, cwd):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": "1"}
    environment.pop("JAX_NUMPY_RANK_PROMOTION")
    ran = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def ap50(output):
    return float(re.search(r"^AP50 (\S+)$", output, re.MULTILINE)[1])


def test_fine_tuning_ends_in_a_model_that_runs(tiny_run, scenes, tmp_path):
    assert "after 3 steps" in example("fine_tune", tiny_run, scenes, "--epochs", 4, "--size", 32, cwd=tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "runs/fine-tuned/model.onnx")
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores", "labels"]


def test_a_body_of_ones_own_learns(tmp_path):
    assert ap50(example("own_body", "shapes", cwd=tmp_path)) > 0.8


def test_a_loop_of_ones_own_learns(tmp_path):
    assert ap50(example("own_loop", "shapes", cwd=tmp_path)) > 0.8
