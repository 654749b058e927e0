"""Checkpoints when reads fail and saves are cut short, on a disk and in the emulated bucket."""

import subprocess
import time
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath
from flax import nnx

from tests.bucket import bucket  # noqa: F401
from yolojax.base.errors import UserError
from yolojax.config import configure
from yolojax.nn.layers import Block
from yolojax.training.checkpoints import Checkpoints
from yolojax.training.optimizer import initial_state
from yolojax.training.packing import Packing
from yolojax.training.progress import Progress

# ruff: noqa: F811

# Each line that it is given is the steps to save after resuming, as a new run would.
RUNS = """
import logging, sys
from tests.training.test_checkpoints import resume
from yolojax import UserError
logging.disable()
for line in sys.stdin:
    try:
        print("resumed", resume("gs://bucket/run", *map(int, line.split())), flush=True)
    except UserError as error:
        print("error", error, flush=True)
"""


class Network(Block):
    def __init__(self):
        self.kernel = nnx.Param(np.zeros((30, 40), np.float32))


CONFIG, _ = configure(None, {"model": "yolov1-mini", "data.source": "-"})
PACKING = Packing(Network(), CONFIG)


def state_at(step):
    return initial_state({"kernel": np.full((30, 40), step, np.float32)}, PACKING, CONFIG)


def resume(folder, *steps):
    """Restore, then save these steps. Returns the step that was restored."""
    checkpoints = Checkpoints(epath.Path(folder), PACKING)
    state, progress = checkpoints.restore(state_at(0))
    np.testing.assert_equal(state, state_at(progress.step))
    for step in steps:
        checkpoints.save(state_at(step), Progress(step))
    checkpoints.wait()
    return progress.step


@pytest.fixture
def saved(tmp_path):
    assert resume(tmp_path, 1, 2) == 0
    return tmp_path


@pytest.mark.skipif(not Path("/proc/self/mem").exists(), reason="needs a file that cannot be read")
@pytest.mark.parametrize("file", ["record/metadata", "state/manifest.ocdbt", "state/_METADATA"])
def test_a_disk_that_fails_to_read_sets_nothing_aside(saved, file, capsys):
    path = saved / "2" / file
    content = path.read_bytes()
    path.unlink()
    path.symlink_to("/proc/self/mem")  # nothing is at its start, so reading gives EIO
    with pytest.raises(UserError, match=r"cannot read .*Input/output error"):
        resume(saved)
    path.unlink()
    path.write_bytes(content)
    assert resume(saved) == 2
    assert "damaged" not in capsys.readouterr().out


def test_a_read_error_that_passes_costs_nothing(saved, monkeypatch):
    def fail_once(*arguments, **options):
        monkeypatch.undo()
        raise PermissionError

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", fail_once)
    assert resume(saved) == 2
    assert sorted(path.name for path in saved.iterdir()) == ["1", "2"]


@pytest.fixture
def runs(bucket):
    """Starts a process, and gives a function that has it resume and save."""
    started = []

    def start():
        started.append(process := bucket.python(RUNS, stdin=subprocess.PIPE))

        def run(*steps, wait=True):
            print(*steps, file=process.stdin, flush=True)
            return wait and next(line.strip() for line in process.stdout if line.startswith(("resumed", "error")))

        return process, run

    yield start
    for process in started:
        with process:
            process.kill()


def folders(bucket):
    return sorted({name.split("/")[1] for name in bucket.names("run/")})


@pytest.mark.slow
def test_a_bucket_keeps_the_last_two_and_a_kill_in_mid_save_loses_none(bucket, runs, tmp_path):
    process, run = runs()
    assert run(1, 2, 3) == "resumed 0"
    assert folders(bucket) == ["2", "3"]
    bucket.fail("POST", "run/4/commit_success", seconds=600)
    run(4, wait=False)
    deadline = time.monotonic() + 120
    while "run/4/state/commit_success.txt" not in bucket.names():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    process.kill()
    bucket.heal()

    _, run = runs()
    assert run(4, 5) == "resumed 3"
    assert folders(bucket) == ["4", "5"]
    assert resume(bucket.download("run", tmp_path)) == 5


@pytest.mark.slow
def test_a_bucket_that_fails_sets_nothing_aside_but_damage_is(bucket, runs, saved):
    bucket.upload(saved, "run")
    before = bucket.names()
    _, run = runs()
    lasting = [("GET", "2/record/metadata", 503), ("GET", "2/state/.*d/", 403), ("GET|LIST", "run/2", 403)]
    for fault in [*lasting, ("LIST", "run/", 503)]:
        bucket.fail(*fault)
        assert run().startswith("error gs://bucket/run: cannot read"), fault
        bucket.heal()
    for fault in lasting:
        bucket.fail(*fault, times=1 if fault[2] == 403 else 7)
        assert run() == "resumed 2", fault
        bucket.heal()
    assert bucket.names() == before

    bucket.fail("POST", "run/3/record")
    assert run(3).startswith("error gs://bucket/run: cannot save")
    bucket.heal()

    _, run = runs()
    bucket.write("run/2/state/manifest.ocdbt", b"overwritten")
    assert run(2) == "resumed 1"
    assert [name.partition("-at-")[0] for name in folders(bucket)] == ["1", "2", "damaged-2"]
    assert run() == "resumed 2"
