"""The host's memory: how much of it this process may take, and pausing its garbage collector."""

import collections
import contextlib
import gc
import socket
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

ROOT = Path("/")
# By the controller's name in /proc/self/cgroup, which is empty in v2: the mount, the limits' files, the usage's file.
CGROUP_FILES = {
    "": ("sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current"),
    "memory": ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes"),
}

# How many of the job's processes draw on each pool. `cluster.join` counts them.
sharers: collections.Counter[str] = collections.Counter()


def free_share() -> int:
    """Bytes that this process may still take, if the job's other processes take as much."""
    return min(max(free, 0) // max(sharers[pool], 1) for pool, free in pools().items())


def pools() -> dict[str, int]:
    """The free bytes of the machine and of each limited cgroup round this process, by names that all hosts share."""
    boot = _words(ROOT / "proc/sys/kernel/random/boot_id")  # unlike the host name, alike in all of a node's containers
    machine = boot[0] if boot else socket.gethostname()
    limited = {f"{machine} {folder.stat().st_ino}": free for folder, free in _limited_cgroups()}
    return {machine: psutil.virtual_memory().available, **limited}


def _limited_cgroups() -> Iterator[tuple[Path, int]]:
    """Slurm limits an ancestor. A container has its own cgroup mounted as the root, whatever its path is said to be."""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in CGROUP_FILES.keys() & controllers.split(","):
            mount, limit_files, usage_file = CGROUP_FILES[controller]
            own = PurePosixPath(path).relative_to("/")
            for folder in (ROOT / mount / level for level in (own, *own.parents)):
                words = _words(folder / "memory.stat")
                stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                limits = [int(word) for file in limit_files for word in _words(folder / file) if word != "max"]
                if limits:
                    limit = min(*limits, stat.get("hierarchical_memory_limit", limits[0]))  # of hidden ancestors too
                    cached = sum(
                        stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in ("active_file", "inactive_file")
                    )
                    yield folder, limit - sum(map(int, _words(folder / usage_file))) + cached


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """For work that makes millions of small objects, which the collector would walk again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
