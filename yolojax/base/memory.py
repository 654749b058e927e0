"""The host's memory: how much of it this process may take, asking for huge pages, and pausing its garbage collector."""

import collections
import contextlib
import ctypes
import gc
import mmap
import socket
import threading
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


@contextlib.contextmanager
def huge_pages() -> Iterator[None]:
    """Within this block, a thread asks Linux for huge pages for each new, large mapping. It changes no setting.

    On the CPU, XLA allocates a step's gigabytes anew each time, and faulting in small pages takes a third of the step.
    `mallopt` cannot prevent that, since glibc maps afresh each large block of a thread other than the main one.
    """
    done = threading.Event()
    if "[madvise]" in _text(ROOT / "sys/kernel/mm/transparent_hugepage/enabled"):  # else given always, or never
        threading.Thread(target=_advise, args=(done, set(_large_mappings())), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _advise(done: threading.Event, older: set[tuple[int, int]]) -> None:
    """Reading the mappings takes milliseconds, so those found lately are advised again: the next buffer lands there."""
    import resource  # Windows lacks it

    madvise, faults, read_at = ctypes.CDLL(None).madvise, 0, 0
    lately: collections.deque[set[tuple[int, int]]] = collections.deque(maxlen=16)
    while not done.wait(0.002):
        before, faults = faults, resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        if faults > read_at + 4096:
            lately.append(set(_large_mappings()) - older)
            read_at = faults
        if faults > before + 32:  # more than huge pages would cause
            for start, end in set().union(*lately):
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_HUGEPAGE)


def _large_mappings() -> Iterator[tuple[int, int]]:
    """The bounds of the anonymous mappings of 32 MiB or more. glibc reuses smaller blocks."""
    for line in _text(ROOT / "proc/self/maps").splitlines():
        if line.endswith("rw-p 00000000 00:00 0 "):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if end - start >= 32 << 20:
                yield start, end
