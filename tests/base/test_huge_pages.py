import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from yolojax.base import memory

MODE = "sys/kernel/mm/transparent_hugepage/enabled"

PROGRAM = """
import json, mmap, resource
from concurrent.futures import ThreadPoolExecutor
import jax, jax.numpy as jnp, numpy as np
from yolojax.base import devices

rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "batch"), jax.P("batch"))
column = jax.device_put(np.ones((8192, 1), np.float32), rows)
work = jax.jit(lambda x: jax.lax.optimization_barrier(jnp.sin(x + jnp.arange(8192)[None])).max(1))
step = work.lower(column).compile(devices.compiler_options())

def faults_a_page(launch):
    before = resource.getrusage(0).ru_minflt
    launch(column).block_until_ready()
    return (resource.getrusage(0).ru_minflt - before) / (8192 * 8192 * 4 / mmap.PAGESIZE)

def falls():
    launch = devices.on_huge_pages(step)
    return any(faults_a_page(launch) < 0.25 for _ in range(40))  # a busy machine may make the advice late

faults_a_page(step)
print(json.dumps([falls(), ThreadPoolExecutor(1).submit(falls).result(), faults_a_page(step) > 0.9]))
"""


@pytest.mark.parametrize("devices", [1, 4])
def test_a_step_faults_less_from_any_thread_and_nothing_stays_changed(devices):
    if not Path("/", MODE).exists() or "[madvise]" not in Path("/", MODE).read_text():
        pytest.skip("needs huge pages that are given on advice")
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "GLIBC_TUNABLES": ""}
    assert json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=variables)) == [True] * 3


@pytest.mark.parametrize(
    ("mode", "tunables", "size", "advised"),
    [
        ("always [madvise] never", "", 2**26, True),
        ("always [madvise] never", "", 2**20, False),
        ("always [madvise] never", "glibc.malloc.hugetlb=1", 2**26, False),
        ("[always] madvise never", "", 2**26, False),
        ("", "", 2**26, False),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="needs madvise")
def test_advice_is_given_only_where_it_counts(mode, tunables, size, advised, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    monkeypatch.setenv("GLIBC_TUNABLES", tunables)
    (tmp_path / MODE).parent.mkdir(parents=True)
    (tmp_path / MODE).write_text(mode)
    waited = []
    assert memory.in_advised_memory(abs, size, waited.append)(-3) == 3
    assert bool(waited) == advised
