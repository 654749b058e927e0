"""Compiled programs, kept on disk from one run to the next.

JAX's cache never replaces a damaged entry, and lets each host of a job decide alone whether to compile. It has no
public hook for either, so `enable` wraps the two functions through which it reads and writes.
"""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

import jax
from etils import epath
from jax._src import compilation_cache as jax_cache

from yolojax.base import devices
from yolojax.base.files import is_remote

_jax_read, _jax_write = jax_cache.get_executable_and_time, jax_cache.put_executable_and_time
MISS = None, None


def enable() -> None:
    """Turn on the persistent cache, in the user's place if they chose one. In a job, every host must call this."""
    if not jax.config.values["jax_enable_compilation_cache"]:
        if not jax.distributed.is_initialized():
            return
        # This host keeps nothing, but must still tell the others so.
        jax.config.update("jax_compilation_cache_dir", "")
        jax.config.update("jax_enable_compilation_cache", True)
    if _folder() is None:
        with contextlib.suppress(RuntimeError):  # a container's user may have no home
            home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            jax.config.update("jax_compilation_cache_dir", str(home / "yolojax" / "compiled"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)  # NMS alone is worth keeping
    if not (folder := _folder()) or not (is_remote(folder) or _takes_writes(Path(folder))):
        # On a GPU, XLA keeps its autotuning there too, and fails the compilation if it cannot.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    jax_cache.get_executable_and_time, jax_cache.put_executable_and_time = _read, _write  # type: ignore[assignment]


def enable_unless_chosen() -> None:
    """For the library, which leaves alone a cache that the user has set up or turned off."""
    if _folder() is None and jax.config.values["jax_enable_compilation_cache"] and not jax.distributed.is_initialized():
        enable()


def _folder() -> str | None:
    return jax.config.values["jax_compilation_cache_dir"]


def _takes_writes(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(b"room")
    except OSError:
        return False
    return True


def _read(key: str, options: Any, backend: Any, program_devices: Any, *rest: Any) -> tuple[Any, int | None]:
    """A program that spans hosts is loaded only if all of them have the very same one.

    GPU hosts that compile wait for each other's autotuning. CPU hosts tag their messages by the program's fingerprint,
    which loading changes. A shared folder is not enough, since keys can differ from host to host.
    """
    try:
        found = _jax_read(key, options, backend, program_devices, *rest)
    except Exception:  # from the file system, the decompressor or XLA
        found = MISS
        with contextlib.suppress(OSError):
            epath.Path(_folder() or "", f"{key}-cache").unlink()
    if len({device.process_index for device in program_devices}) == 1:
        return found
    program, fingerprint = key.rpartition("-")[0], found[0] and str(found[0].fingerprint)
    return found if len(set(devices.from_all_hosts(f"cached {program}", fingerprint))) == 1 else MISS


def _write(*entry: Any) -> None:
    with contextlib.suppress(OSError):  # what a full disk leaves of the entry is removed when it is next read
        _jax_write(*entry)
