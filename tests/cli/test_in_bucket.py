"""The commands, with their data, weights and run folder in the emulated bucket."""

import signal
import time
from collections import Counter

import numpy as np
import pytest

from tests.bucket import IMPATIENT, bucket  # noqa: F401
from tests.support import TINY_RUN, finish, start
from tests.torch_files import model_of, save
from tests.training.test_runs import assert_identical
from yolojax.data import shapes

# ruff: noqa: F811

pytestmark = pytest.mark.slow

SHORT_LEASE = f"{IMPATIENT}\nimport yolojax.training.lock\nyolojax.training.lock.RENEWAL_SECONDS = 1"


def train(*arguments):
    places = ["--data", "gs://bucket/data", "--out", "gs://bucket/run"]
    return start("train", *TINY_RUN, "logging.checkpoint_steps=3", *places, *arguments, devices=4, prelude=SHORT_LEASE)


def test_a_run_in_a_bucket_starts_at_a_request_a_file_and_survives_a_kill(bucket, scenes, tiny_run, tmp_path):
    bucket.upload(scenes, "data")
    bucket.fail("POST", "checkpoints/6/commit_success", seconds=600)
    process = train()
    try:
        while "run/checkpoints/6/state/commit_success.txt" not in bucket.names("run/"):
            assert process.poll() is None, finish(process)
            time.sleep(0.1)
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    requests = bucket.requests()
    opening = requests[: [request.name for request in requests].index("run/.lock")]
    reads = Counter(request.name for request in opening if request.method == "GET")
    assert {reads[name] for name in bucket.names("data/")} == {1}

    bucket.heal()
    assert "resuming after step 3" in finish(train())
    folder = bucket.download("run", tmp_path)
    assert_identical(folder, tiny_run)
    assert sorted(path.name for path in (folder / "checkpoints").iterdir()) == ["11", "9"]
    assert not (folder / ".lock").exists()


def test_a_pytorch_file_is_read_in_one_request(bucket, tmp_path):
    save(tmp_path / "a.pt", {"model": model_of({"conv.weight": np.arange(500_000, dtype=np.float32)})})
    program = """
    from yolojax.weights.torch_file import read_torch
    print(read_torch("gs://bucket/weights/a.pt").tensors["conv.weight"][-1])
    """
    bucket.upload(tmp_path, "weights")
    assert finish(bucket.python(program)) == "499999.0\n"
    assert len(bucket.requests()) == 1


def test_weights_open_from_a_bucket_that_may_not_be_listed(bucket, tiny_run):
    bucket.write("model.safetensors", (tiny_run / "model.safetensors").read_bytes())
    bucket.fail("LIST", "", status=403)
    program = "import yolojax\nprint(*yolojax.load('gs://bucket/model.safetensors').classes)"
    assert finish(bucket.python(program)).split() == list(shapes.CLASSES)


def test_tensorflow_is_never_asked_to_reach_the_bucket(bucket, scenes, tmp_path, monkeypatch):
    (tmp_path / "tensorflow.py").write_text("import os\nos._exit(77)")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "gs://bucket/compiled")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.delenv("EPATH_USE_TF", raising=False)  # a command that ran in this process has set it
    installed = f"{SHORT_LEASE}\nimport sys\nsys.path.append({str(tmp_path)!r})"
    finish(start("train", *TINY_RUN, "--epochs", 1, "--data", scenes, "--out", "gs://bucket/run", prelude=installed))
    assert "run/checkpoints/3/commit_success.txt" in bucket.names()
    assert bucket.names("compiled/")


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_outage_ends_a_command_in_one_line(bucket, scenes, method):
    bucket.fail(method, "config.yaml")
    output = finish(start("train", *TINY_RUN, "--data", scenes, "--out", "gs://bucket/run", prelude=SHORT_LEASE), 1)
    assert "Traceback" not in output
    assert "the bucket refused or did not answer" in output.splitlines()[-1]
