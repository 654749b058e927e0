"""The cases run in a process of their own, since the cache is a setting of the whole process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import json, pathlib, resource, sys
import jax, numpy as np
from jax.experimental.compilation_cache import compilation_cache as jax_cache
from yolojax.base import compilation_cache

root, hits, seen = pathlib.Path(sys.argv[1]), [], {}
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and hits.append(event))

def loads(folder):
    "Whether a fresh run finds the program in the cache."
    jax.clear_caches(), jax_cache.reset_cache(), hits.clear()
    jax.config.update("jax_compilation_cache_dir", str(folder))
    compilation_cache.enable()
    assert jax.jit(lambda x: 2 * x + 1)(np.arange(3)).tolist() == [1, 3, 5]
    return bool(hits)

seen["new"] = loads(root), loads(root)
(entry,) = root.glob("*-cache")
whole = entry.read_bytes()
odd = jax._src.compilation_cache.compress_executable(b"no program")
for name, content in {"cut": whole[: len(whole) // 2], "empty": b"", "garbage": b"?" * 999, "odd": odd}.items():
    entry.write_bytes(content)
    seen[name] = loads(root), loads(root)
seen["autotuning kept"] = jax.config.jax_persistent_cache_enable_xla_caches != "none"

limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
loads(root / "full")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
seen["full"] = loads(root / "full"), loads(root / "full")

seen["unwritable"] = loads(entry / "under a file"), loads(entry / "under a file")
seen["autotuning dropped"] = jax.config.jax_persistent_cache_enable_xla_caches == "none"
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    environment = os.environ | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = [sys.executable, "-c", PROGRAM, tmp_path_factory.mktemp("cache")]
    ran = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran


@pytest.mark.parametrize("entry", ["new", "cut", "empty", "garbage", "odd", "full"])
def test_a_missing_or_damaged_entry_is_compiled_once_and_then_loaded(ran, entry):
    assert json.loads(ran.stdout)[entry] == [False, True]


def test_an_unwritable_cache_is_no_error_for_jax_or_for_xlas_autotuner(ran):
    seen = json.loads(ran.stdout)
    assert seen["unwritable"] == [False, False]
    assert seen["autotuning kept"] and seen["autotuning dropped"]


def test_none_of_it_is_mentioned(ran):
    assert "cache" not in ran.stderr
