import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from yolojax.base import memory

MODE = "sys/kernel/mm/transparent_hugepage/enabled"

PROGRAM = """
import json, mmap, re, resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import jax, jax.numpy as jnp, numpy as np
from yolojax.base import memory

older = mmap.mmap(-1, 100 << 20, flags=mmap.MAP_PRIVATE)
older.madvise(mmap.MADV_DONTFORK)  # a flag by which to find it, and which keeps it from merging with a neighbour
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "batch"), jax.P("batch"))
step = jax.jit(lambda x: jax.lax.optimization_barrier(jnp.sin(x + jnp.arange(8192)[None])).max(1))

def faults_a_page(count):
    column, before = jax.device_put(np.ones((count, 1), np.float32), rows), resource.getrusage(0).ru_minflt
    step(column).block_until_ready()
    return (resource.getrusage(0).ru_minflt - before) / (count * 8192 * 4 / mmap.PAGESIZE)

def falls(count):
    with memory.huge_pages():
        return any(faults_a_page(count) < 0.25 for _ in range(20))  # a busy machine may hold the thread up

faults_a_page(8192)
within = [ThreadPoolExecutor(1).submit(falls, count).result() for count in (9000, 10000)]
flags = re.findall(r"VmFlags:.* dc .*", Path("/proc/self/smaps").read_text())
print(json.dumps({"falls": within, "after": min(faults_a_page(8192) for _ in range(2)), "older": flags}))
"""


@pytest.mark.parametrize("devices", [1, 4])
def test_a_step_faults_less_within_the_block_on_any_thread_and_older_memory_is_left_alone(devices):
    if not Path("/", MODE).exists() or "[madvise]" not in Path("/", MODE).read_text():
        pytest.skip("needs huge pages that are given on advice")
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "GLIBC_TUNABLES": ""}
    found = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables))
    assert found["falls"] == [True, True] and found["after"] > 0.9
    assert found["older"] and not any("hg" in flags.split() for flags in found["older"])


@pytest.mark.parametrize(
    ("mode", "threads"),
    [("always [madvise] never", 1), ("[always] madvise never", 0), ("always madvise [never]", 0), (None, 0)],
)
def test_a_thread_runs_only_where_advice_counts_and_an_error_ends_it(mode, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    if mode:
        (tmp_path / MODE).parent.mkdir(parents=True)
        (tmp_path / MODE).write_text(mode)
    before = set(threading.enumerate())
    with pytest.raises(KeyError), memory.huge_pages():
        started = set(threading.enumerate()) - before
        raise KeyError
    assert len(started) == threads
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()
