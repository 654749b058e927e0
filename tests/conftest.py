import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # or a command called in a test restarts pytest

import hypothesis
import jaxtyping
import pytest

# The array annotations of the pure functions are checked here, and cost nothing outside the tests.
jaxtyping.install_import_hook(
    [f"yolojax.{name}" for name in ("boxes", "ranking", "nms", "nn", "assign", "losses", "heads", "models", "augment")],
    "beartype.beartype(conf=__import__('beartype').BeartypeConf(is_pep484_tower=True))",
)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data, weights and large references beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small data set on disk. Tests that change it take a copy."""
    from tests.support import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def tiny_run(scenes, tmp_path_factory):
    """The folder of an unbroken `TINY_RUN` on four devices, with a checkpoint halfway and one at the end."""
    from tests.support import TINY_RUN, yolojax

    folder = tmp_path_factory.mktemp("run")
    assert yolojax("train", *TINY_RUN, "logging.checkpoint_steps=7", "--data", scenes, "--out", folder) == 0
    return folder


@pytest.fixture
def loopback_only():
    """Moves this thread, and the processes and threads that it starts, to a network that has loopback alone.

    Threads that exist already stay outside, so cloud clients belong in processes of their own.
    """
    if sys.platform != "linux" or not shutil.which("ip"):
        pytest.skip("needs Linux's network namespaces, and iproute2")
    libc, network = ctypes.CDLL(None), 0x40000000  # CLONE_NEWNET
    with Path("/proc/thread-self/ns/net").open() as outside:
        if libc.unshare(network):
            pytest.skip("needs the right to make a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), network) == 0
