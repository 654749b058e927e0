"""The launch scripts, in a scratch checkout where every program they start is a mock. test_slurm.py has the rest."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from yolojax.config import configure
from yolojax.data.sources import open_data

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = ["--data", "my cat's photos", "--set", 'a=["$HOME", `b`, *] & c\\d', "", "--dry-run", "猫\n"]
TRAIN = ["-m", "yolojax.train", "--out", "gs://bucket/run", *AWKWARD]
SCRIPTS = {"install.sh": ["tpu"], "tpu_vm.sh": [], "tpu_pod.sh": ["slice", "zone"], "slurm.sh": []}
MOCK = """#!{python} -S
import json, os, sys
name = os.path.basename(sys.argv[0])
with open({log!r}, "a") as log:
    print(json.dumps([name, *sys.argv[1:]]), file=log)
print("TFDS_DATA_DIR is", os.environ.get("TFDS_DATA_DIR"))
sys.exit(int(os.environ.get(name.upper() + "_STATUS", 0)))
"""


class Machine:
    def __init__(self, folder):
        self.home, self.root, self.log = folder, folder / "a checkout", folder / "calls.jsonl"
        shutil.copytree(LAUNCH, self.root / "launch")
        shutil.copytree(LAUNCH.parent / "configs", self.root / "configs")
        for name in ("pyproject.toml", "README.md", "LICENSE", "yolojax"):
            (self.root / name).touch()
        self.log.touch()
        self.mock(self.root / ".venv/bin/python", self.root / "build/uv/bin/uv")
        self.mock(*(folder / "bin" / name for name in ("gcloud", "sbatch", "python3")))

    def mock(self, *paths):
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(MOCK.format(python=sys.executable, log=str(self.log)))
            path.chmod(0o755)

    def run(self, *command, **variables):
        environment = {"PATH": f"{self.home / 'bin'}:{os.defpath}", "HOME": str(self.home), **variables}
        return subprocess.run(command, cwd=self.home, env=environment, capture_output=True, text=True, timeout=120)

    def launch(self, script, *arguments, **variables):
        return self.run(self.root / "launch" / script, *arguments, **variables)

    def write(self, name, text=""):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_bytes(text.encode())

    def calls(self, name=None):
        calls = map(json.loads, self.log.read_text().splitlines())
        return [arguments for program, *arguments in calls if name in (None, program)]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "ours")


@pytest.fixture
def on_a_worker(machine, tmp_path, monkeypatch):
    """Launch on a pod, then play a worker, which has none of our files. Returns its trainer's arguments."""

    def launch(*arguments, status=0, **variables):
        result = machine.launch("tpu_pod.sh", "slice", "zone", "--", "--out=gs://bucket/run", *arguments, **variables)
        assert result.returncode == 0, result.stderr
        copy, install, train = machine.calls("gcloud")
        worker = Machine(tmp_path / "worker")
        shutil.copy(copy[4], worker.home)
        shutil.rmtree(machine.home)
        worker.mock(worker.home / "yolojax/.venv/bin/python", worker.home / "yolojax/build/uv/bin/uv")
        assert worker.run("bash", "-c", install[-1].removeprefix("--command=")).returncode == 0
        result = worker.run("bash", "-c", train[-1].removeprefix("--command="), PYTHON_STATUS=str(status))
        assert (result.returncode, "TFDS_DATA_DIR is" in result.stdout) == (status, True)
        monkeypatch.chdir(worker.home / "yolojax")
        (call,) = worker.calls("python")
        assert call[:3] == ["-m", "yolojax.train", "--out=gs://bucket/run"]
        return call[3:]

    return launch


def workers_tfds():
    return Path("train.log").read_text().split()[-1]


def test_shellcheck_is_content():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    result = subprocess.run([shellcheck, *LAUNCH.glob("*.sh")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_dry_run_prints_and_does_nothing(machine, script):
    before = set(machine.home.rglob("*"))
    result = machine.launch(script, "--dry-run", *SCRIPTS[script], "--", *TRAIN[2:])
    assert (result.returncode, machine.calls(), set(machine.home.rglob("*"))) == (0, [], before)
    assert any("a checkout" in word for word in shlex.split(result.stdout))
    assert machine.launch(script, "--help").stdout.startswith(f"Usage: launch/{script}")


def test_a_fresh_install_makes_its_own_environment(machine):
    shutil.rmtree(machine.root / ".venv")
    machine.launch("install.sh", "cuda13")
    create, install = machine.calls("uv")
    assert create[0] == "venv"
    assert f"{machine.root}[cuda13]" in install


def test_a_tpu_vm_installs_then_trains(machine):
    assert machine.launch("tpu_vm.sh", "--", *TRAIN[2:], PYTHON_STATUS="143").returncode == 143
    install, train = machine.calls()
    assert f"{machine.root}[tpu]" in install
    assert train == TRAIN


@pytest.mark.parametrize(
    ("given", "accelerator", "version"),
    [
        ("v3-8", "v3-8", "tpu-ubuntu2204-base"),
        ("v4-32", "v4-32", "tpu-ubuntu2204-base"),
        ("v5litepod-16", "v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v5e-4", "v5litepod-4", "v2-alpha-tpuv5-lite"),
        ("v5p-8", "v5p-8", "v2-alpha-tpuv5"),
        ("v6e-8", "v6e-8", "v2-alpha-tpuv6e"),
        ("v6e-8 --version=ours", "v6e-8", "ours"),
    ],
)
def test_a_tpu_is_created_with_its_runtime_and_autocheckpoint(machine, given, accelerator, version):
    machine.launch("tpu_create.sh", "slice", "zone", *given.split(), "--spot")
    (call,) = machine.calls("gcloud")
    assert call[:6] == ["alpha", "compute", "tpus", "tpu-vm", "create", "slice"]
    flags = ["--zone=zone", f"--accelerator-type={accelerator}", f"--version={version}", "--autocheckpoint-enabled"]
    assert sorted(call[6:]) == sorted([*flags, "--spot"])


def test_every_pod_worker_is_addressed(machine):
    machine.launch("tpu_pod.sh", "slice", "zone", "--project=ours", "--", *TRAIN[2:])
    calls = machine.calls("gcloud")
    assert all({"--zone=zone", "--worker=all", "--project=ours"} <= set(call) for call in calls)
    assert "JAX_COMPILATION_CACHE_DIR=gs://bucket/" in calls[-1][-1]


def test_arguments_that_name_no_local_file_reach_a_worker_unchanged(machine, on_a_worker):
    for lookalike in ("yolov8-n", "3", "shapes"):
        machine.write(lookalike + "/file")
    arguments = ["yolov8-coco", "--model", "yolov8-n", "--epochs", "3", "--init", "gs://b/w.pt", "--data=shapes"]
    assert on_a_worker(*arguments, *AWKWARD) == [*arguments, *AWKWARD]
    assert workers_tfds() == "None"


def test_a_trainer_that_stops_at_once_is_reported(on_a_worker):
    assert on_a_worker("--data", "misspelt", status=1) == ["--data", "misspelt"]


@pytest.mark.parametrize(
    "form", ["--init PATH", "--init=PATH", "--set init=PATH", "--set=init=PATH", "--set a=1 init=PATH"]
)
@pytest.mark.parametrize("folder", ["bin/..", "~", "{}"])
def test_a_worker_gets_the_starting_weights(machine, on_a_worker, form, folder):
    machine.write("cat's [1].pt", "weights")
    path = folder.format(machine.home) + "/cat's [1].pt"
    last = on_a_worker(*(word.replace("PATH", path) for word in form.split()))[-1]
    arrived = Path(last.removeprefix(form.split()[-1].removesuffix("PATH")))
    assert (arrived.suffix, arrived.read_text()) == (".pt", "weights")


@pytest.mark.parametrize(
    "form", ["--data cells/", "--data=cells/data.yaml", "--set data.source=cells", "--set=data.source=./cells"]
)
def test_a_worker_gets_the_data(machine, on_a_worker, scenes, form):
    (machine.home / "cells").symlink_to(scenes)
    source = on_a_worker(*form.split())[-1].rpartition("=")[2]
    assert len(open_data(source).splits["train"].samples) == 22
    assert not any(path.is_symlink() for path in Path("inputs").rglob("*"))


def test_a_coco_file_takes_its_images_along(machine, on_a_worker):
    machine.write("coco/annotations/train.json", "{}")
    machine.write("coco/images/0.jpg", "image")
    assert (Path(on_a_worker("--data", "coco/annotations/train.json")[1]).parents[1] / "images/0.jpg").exists()


@pytest.mark.parametrize(
    "data",
    [
        "data:\n  train:\n    - path: {0}/a, b  # path: old\n  val:\n    - {{path: it's, split: val}}\n",
        "data: {{train: [{{path: 'a, b'}}], val: [{{split: val, path: 'it''s' }}]}}",
        'data:\r\n  "train": [{{"path": "a, b"}}]\r\n  val:\r\n  - path: ~/it\'s\r\n',
    ],
)
def test_a_worker_gets_a_config_with_all_that_it_names(machine, on_a_worker, data):
    for name in ("a, b", "it's", "old"):
        machine.write(f"{name}/name", name)
    machine.write("mine.yaml", "\ufeffextends: more/base.yaml\n# source: old\nepochs: 7")
    machine.write("more/base.yaml", "extends: yolov8-coco\nmodel: yolov8-n\nbatch: 5\n" + data.format(machine.home))
    config, _ = configure(on_a_worker("--skip-bad", "mine.yaml")[1], {})
    assert (config.epochs, config.batch, config.schedule) == (7, 5, configure("yolov8-coco", {})[0].schedule)
    assert [Path(s.path, "name").read_text() for s in (*config.data.train, *config.data.val)] == ["a, b", "it's"]
    assert not list(Path("inputs").rglob("old"))


def test_a_worker_gets_the_sources_in_a_setting_once(machine, on_a_worker):
    machine.write("voc/name")
    arguments = on_a_worker("--set", "data.train=[{path: voc, split: train}]", "data.val=[{path: voc/}]")
    data = configure(None, {"model": "yolov1-mini"}, arguments[1:])[0].data
    assert data.train[0].path == data.val[0].path and Path(data.val[0].path, "name").exists()


def test_what_the_flags_override_stays_behind(machine, on_a_worker):
    machine.write("mine.yaml", "init: old/w.pt\ndata: {source: old}")
    machine.write("old/w.pt")
    on_a_worker("mine.yaml", "--init", "gs://bucket/w.pt", "--data", "gs://bucket/cells")
    assert [path.name for path in Path("inputs").glob("*/*")] == ["mine.yaml"]


def test_a_worker_reads_tfds_from_the_same_bucket(on_a_worker):
    on_a_worker("yolov1-voc", TFDS_DATA_DIR="gs://bucket/tfds")
    assert workers_tfds() == "gs://bucket/tfds"


@pytest.mark.parametrize(
    ("arguments", "folder", "years"),
    [("--data tfds:voc/2007:4.0.0", "prepared", ["2007"]), ("yolov1-fast-voc", "", ["2007", "2012"])],
)
def test_a_worker_gets_the_local_tfds_sets_that_are_named(machine, on_a_worker, arguments, folder, years):
    for name in ("voc/2007", "voc/2012", "coco/2017"):
        machine.write(f"{folder or 'tensorflow_datasets'}/{name}/4.0.0/features.json")
    assert on_a_worker(*arguments.split(), TFDS_DATA_DIR=folder) == arguments.split()
    assert sorted(path.parts[-3] for path in Path(workers_tfds()).glob("*/*/4.0.0/features.json")) == years


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "train: images", "a folder of its own"),
        ("cells/data.yaml", "path: ../bin  # the root\ntrain: images", "leads out of its folder"),
        ("cells/data.yaml", "train:\r\n  - '{}/bin'\r\n", "leads out of its folder"),
    ],
)
def test_data_that_cannot_be_copied_is_refused(machine, name, text, cause):
    machine.write(name, text.format(machine.home))
    result = machine.launch("tpu_pod.sh", "slice", "zone", "--", "--out=gs://bucket/run", "--data", name)
    assert (result.returncode, machine.calls()) == (2, [])
    assert cause in result.stderr


def test_a_pod_stops_at_the_first_failure(machine):
    assert machine.launch("tpu_pod.sh", "slice", "zone", "--", *TRAIN[2:], GCLOUD_STATUS="1").returncode == 1
    assert len(machine.calls()) == 1


@pytest.mark.parametrize(
    ("flags", "variables", "warning"),
    [
        ("", {}, 300),
        ("--time=4:00:00", {}, 300),
        ("--time=1-0", {}, 300),
        ("--time=0", {}, 300),
        ("--time=UNLIMITED", {}, 300),
        ("--time 4", {}, 60),
        ("-t08:00", {}, 120),
        ("-t 00:08:00", {}, 120),
        ("--time=0-00:02", {}, 30),
        ("--time=4:00:00 --time-min=4", {}, 60),
        ("", {"SBATCH_TIMELIMIT": "4"}, 60),
        ("--time=4", {"SBATCH_SIGNAL": "TERM@100"}, 100),
    ],
)
def test_slurms_warning_leaves_most_of_the_time_for_training(machine, flags, variables, warning):
    result = machine.launch("slurm.sh", "--dry-run", *flags.split(), "--", "--out=run", **variables)
    assert f"--signal=TERM@{warning}" in result.stdout.split()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("install.sh rocm", "tpu, cuda12 or cuda13"),
        ("tpu_vm.sh --epochs 3", "after --"),
        ("tpu_create.sh slice zone --spot", "name, zone and type"),
        ("tpu_create.sh slice zone v9-8", "--version"),
        ("tpu_pod.sh slice -- --out=gs://bucket/run", "name and zone"),
        ("tpu_pod.sh slice zone -- --out runs/local", "--out gs://"),
        ("slurm.sh -- --epochs 3", "--out DIR"),
        ("slurm.sh --gres=gpu:4 --ntasks-per-node=8 -- --out=run", "4 GPUs do not divide among 8 tasks"),
        ("slurm.sh --gres=gpu:4 -N2 -n5 -- --out=run", "5 tasks do not make whole nodes"),
        ("slurm.sh --gpus=4 -n3 -- --out=run", "4 GPUs do not divide among 3 tasks"),
        ("slurm.sh --gpus=4 --ntasks-per-gpu=2 -- --out=run", "cannot share a GPU"),
        ("slurm.sh --gpus=4 --ntasks=two -- --out=run", "whole number"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(machine, command, cause):
    result = machine.launch(*command.split())
    assert (result.returncode, machine.calls()) == (2, [])
    assert cause in result.stderr
