"""Finding a cluster, against a mock: nothing here may look for a real one."""

import os

import jax
import pytest
from jax._src import distributed

from yolojax.base.errors import UserError
from yolojax.training import cluster


@pytest.fixture
def joined(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *flags, **options: calls.append((flags, options)))
    monkeypatch.setattr(cluster, "TPU_DEVICE_FILES", ())
    for name in [name for name in os.environ if name.startswith(("SLURM_", "TPU_", "MEGASCALE_", "JAX_COORDINATOR"))]:
        monkeypatch.delenv(name)
    return calls


@pytest.fixture
def on_tpu(joined, monkeypatch):
    monkeypatch.setattr(cluster.importlib.util, "find_spec", lambda name: name == "libtpu" or None)
    monkeypatch.setattr(cluster, "TPU_DEVICE_FILES", (__file__,))


def test_a_lone_machine_looks_for_no_cluster(joined, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "1")
    cluster.join(None, None, None, 100)
    assert not joined


@pytest.mark.parametrize("where", ["slurm", "tpu"])
def test_slurm_and_cloud_tpu_are_left_to_jaxs_detection(joined, monkeypatch, request, where):
    if where == "slurm":
        monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    else:
        request.getfixturevalue("on_tpu")
    cluster.join(None, None, None, 100)
    assert joined == [((None,) * 3, {"cluster_detection_method": None, "heartbeat_timeout_seconds": 100})]


@pytest.mark.parametrize(
    ("settings", "joins"),
    [
        ("TPU_PROCESS_ADDRESSES=local TPU_SKIP_MDS_QUERY=1", False),  # Kaggle
        ("TPU_WORKER_HOSTNAMES=localhost TPU_WORKER_ID=0", False),
        ("TPU_PROCESS_ADDRESSES=localhost:8476 TPU_WORKER_HOSTNAMES=a,b", False),  # one host of a pod, by itself
        ("TPU_PROCESS_BOUNDS=1,1,1 TPU_HOST_BOUNDS=1,1,4", False),
        ("TPU_WORKER_HOSTNAMES=a,b TPU_HOST_BOUNDS=1,1,2", True),
        ("TPU_PROCESS_ADDRESSES=a:8471,b:8471", True),
        ("TPU_PROCESS_ADDRESSES_PATH=addresses.txt TPU_WORKER_HOSTNAMES=a", True),
        ("TPU_WORKER_HOSTNAMES=a TPU_HOST_BOUNDS=1,1,1 MEGASCALE_NUM_SLICES=2", True),
    ],
)
def test_only_a_tpu_with_peers_joins_them(joined, on_tpu, monkeypatch, settings, joins):
    for setting in settings.split():
        monkeypatch.setenv(*setting.split("="))
    cluster.join(None, None, None, 100)
    assert bool(joined) == joins


def test_a_tpu_machine_on_which_jax_finds_no_cluster_trains_alone(request, monkeypatch):
    initialize = distributed.State().initialize
    request.getfixturevalue("on_tpu")
    # JAX's own refusal, with its detection switched off.
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda *_, **__: initialize(cluster_detection_method="deactivate")
    )
    cluster.join(None, None, None, 100)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    with pytest.raises(ValueError, match="coordinator"):
        cluster.join(None, None, None, 100)


def test_flags_switch_detection_off(joined):
    cluster.join("127.0.0.1:1", 2, 1, 100)
    assert joined[0][1]["cluster_detection_method"] == "deactivate"


@pytest.mark.parametrize("flags", [("127.0.0.1:1", None, None), (None, 2, 0), ("127.0.0.1:1", 2, 2)])
def test_wrong_flags_are_refused(joined, flags):
    with pytest.raises(UserError, match="--process-id"):
        cluster.join(*flags, 100)
    assert not joined
