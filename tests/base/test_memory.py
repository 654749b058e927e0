import collections
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import psutil
import pytest

from yolojax.base import devices, memory

GB = 1 << 30
UNLIMITED = 9223372036854771712  # as v1 writes it


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out a made-up /proc and /sys, on a machine that has 60 of its 64 GB free."""
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=64 * GB, available=60 * GB))

    def lay_out(own, files):
        files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
        for name, content in {"proc/self/cgroup": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return lay_out


SLURM = {"job/memory.max": 16 * GB, "job/memory.current": 4 * GB, "job/task/memory.max": "max"}
CASES = {
    "no limit": ("0::/user", {"user/memory.max": "max", "user/memory.current": GB}, 60),
    "no limit, v1": ("4:memory:/", {"memory/memory.limit_in_bytes": UNLIMITED}, 60),
    "a limit over what is free": ("0::/", {"memory.max": 63 * GB, "memory.current": GB}, 60),
    "docker": ("0::/", {"memory.max": 8 * GB, "memory.current": GB}, 7),
    "docker, v1": (
        "5:cpu,cpuacct:/docker/f00\n4:memory:/docker/f00\n0::/",
        {"memory/memory.limit_in_bytes": 8 * GB, "memory/memory.usage_in_bytes": GB},
        7,
    ),
    "a hidden ancestor, v1": (
        "4:memory:/pod/f00",
        {"memory/memory.limit_in_bytes": UNLIMITED, "memory/memory.stat": f"hierarchical_memory_limit {2 * GB}"},
        2,
    ),
    "slurm": ("0::/job/task", SLURM, 12),
    "throttled": ("0::/job/task", SLURM | {"job/memory.high": 10 * GB}, 6),
    "cached files": (
        "0::/job/task",
        SLURM | {"job/memory.stat": f"file {3 * GB}\nshmem {GB}\nactive_file {GB}\ninactive_file {GB}"},
        14,
    ),
    "slurm with cached files, v1": (
        "4:memory:/job/task",
        {
            "memory/job/task/memory.limit_in_bytes": UNLIMITED,
            "memory/job/memory.limit_in_bytes": 16 * GB,
            "memory/job/memory.usage_in_bytes": 4 * GB,
            "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}",
        },
        13,
    ),
    "over the limit": ("0::/", {"memory.high": GB, "memory.current": 2 * GB}, 0),
}


@pytest.mark.parametrize(("own", "files", "free"), CASES.values(), ids=CASES)
def test_the_tightest_limit_counts_less_what_is_held_under_it(machine, own, files, free):
    machine(own, files)
    assert devices.host_memory() == free * GB


def test_a_system_without_cgroups(machine):
    assert devices.host_memory() == 60 * GB


@pytest.mark.parametrize(("own_limit", "share"), [("max", 6), (5 * GB, 5)])
def test_a_limit_is_divided_among_the_processes_under_it_alone(machine, monkeypatch, own_limit, share):
    sharers = collections.Counter()
    for task in ("one", "two"):
        machine(f"0::/job/{task}", SLURM | {f"job/{task}/memory.max": own_limit})
        sharers.update(list(memory.pools()))
    monkeypatch.setattr(memory, "sharers", sharers)
    assert devices.host_memory() == share * GB


@pytest.fixture
def cgroup():
    """A real cgroup of 1 GB inside this process's own, and in it an unlimited one, which is returned."""
    listing = Path("/proc/self/cgroup")
    own = re.search(r"^\d+:memory:/(.*)", listing.read_text(), re.MULTILINE) if listing.exists() else None
    if own is None:
        pytest.skip("needs cgroup v1, since v2 allows no limits under a cgroup that holds processes")
    job = Path("/sys/fs/cgroup/memory", own[1], f"yolojax-test-{os.getpid()}")
    try:
        job.mkdir()
    except OSError:
        pytest.skip("needs the right to make a cgroup")
    try:
        (job / "memory.limit_in_bytes").write_text(str(GB))
        (job / "task").mkdir()
        yield job / "task"
    finally:
        for folder in filter(Path.exists, (job / "task", job)):
            folder.rmdir()


def test_a_real_cgroup(cgroup):
    program = f"""
import os, pathlib
pathlib.Path("{cgroup}/cgroup.procs").write_text(str(os.getpid()))
from yolojax.base import memory
before, held = memory.free_share(), b"x" * (300 << 20)
print(before, memory.free_share())
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
    before, after = map(int, output.split())
    assert 0.5 * GB < before < GB
    assert before - after == pytest.approx(300 << 20, rel=0.05)
