"""The host's memory: how much of it this process may take, asking for huge pages, and pausing its garbage collector."""

import collections
import contextlib
import ctypes
import gc
import mmap
import os
import platform
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

ROOT = Path("/")
# By the controller's name in /proc/self/cgroup, which is empty in v2: the mount, the limits' files, the usage's file.
CGROUP_FILES = {
    "": ("sys/fs/cgroup", ("memory.max", "memory.high"), "memory.current"),
    "memory": ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes"),
}
MADV_COLLAPSE = 25  # for the pages that were touched first, since Linux 6.1
REUSED_BYTES = 32 << 20  # glibc keeps smaller blocks for the next time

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


def release_freed() -> None:
    """glibc keeps what the compiler has freed, a gigabyte or more, although a step's buffers never reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def in_advised_memory(launch: Callable[..., Any], size: int, wait: Callable[[Any], Any]) -> Callable[..., Any]:
    """Huge pages for a `launch` that has another thread allocate `size` bytes, once `wait(arguments)` is over.

    Mapping that much ourselves shows where they will lie, so Linux is advised before much of them is touched.
    `mallopt` cannot do this, since glibc maps afresh each large block of a thread other than the main one.
    """
    on_advice = "[madvise]" in _text(ROOT / "sys/kernel/mm/transparent_hugepage/enabled")  # else always, or never
    if size < REUSED_BYTES or not on_advice or "malloc.hugetlb" in os.environ.get("GLIBC_TUNABLES", ""):
        return launch
    madvise, start = ctypes.CDLL(None).madvise, 0

    def advise_until(mapped: bool) -> None:
        advice = ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE
        deadline = time.perf_counter() + size / 2e10  # a small part of what the faults would take
        while (madvise(*advice) == 0) != mapped and time.perf_counter() < deadline:
            os.sched_yield()

    def advised(*arguments: Any) -> Any:
        nonlocal start
        wait(arguments)
        advise_until(mapped=False)  # the last block is freed just after its results are ready
        # If there is no room, `launch` will say so.
        with contextlib.suppress(OSError), mmap.mmap(-1, size, mmap.MAP_PRIVATE) as trial:
            start = ctypes.addressof(ctypes.c_char.from_buffer(trial))
        result = launch(*arguments)
        advise_until(mapped=True)
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), MADV_COLLAPSE)
        return result

    return advised
