"""Many hosts: joining them, and the little that they exchange outside the step."""

import collections
import importlib.util
import itertools
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from yolojax.base import devices, memory
from yolojax.base.errors import UserError

TPU_DEVICE_FILES = ("/dev/accel0", "/dev/vfio/0")


def join(coordinator: str | None, processes: int | None, process_id: int | None, timeout: int) -> None:
    """By the flags; or by JAX's own detection where there is a cluster to detect. A silent host ends the others."""
    flags = (coordinator, processes, process_id)
    if None in flags and any(flag is not None for flag in flags):
        raise UserError("--coordinator, --processes and --process-id go together")
    if processes is not None and not 0 <= (process_id or 0) < processes:
        raise UserError(f"--process-id must lie in 0..{processes - 1}")
    expected = coordinator or _under_srun()
    if jax.distributed.is_initialized() or not (expected or (_on_tpu_vm() and _may_have_tpu_peers())):
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM, which the loop handles
    try:
        jax.distributed.initialize(
            *flags, cluster_detection_method="deactivate" if coordinator else None, heartbeat_timeout_seconds=timeout
        )
    except (ValueError, RuntimeError) as error:  # a TPU machine in no cluster, or a notebook that has used it already
        if expected or not re.search("coordinator_address should be defined|must be called before", str(error)):
            raise
    memory.sharers = collections.Counter(itertools.chain(*devices.from_all_hosts("pools", list(memory.pools()))))
    if jax.process_count() > 1 and devices.platform() == "cpu":
        # Since JAX 0.12, hosts hear each other only if their programs are alike down to the source paths and lines.
        jax.config.update("jax_traceback_in_locations_limit", 0)


def _under_srun() -> bool:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1


def _on_tpu_vm() -> bool:
    return importlib.util.find_spec("libtpu") is not None and any(Path(file).exists() for file in TPU_DEVICE_FILES)


def _may_have_tpu_peers() -> bool:
    """Not where libtpu's settings describe one host. JAX would take Kaggle's address, `local`, for a host's name."""
    setting = os.environ.get
    if int(setting("MEGASCALE_NUM_SLICES") or 1) > 1 or setting("TPU_PROCESS_ADDRESSES_PATH"):
        return True
    if (setting("TPU_PROCESS_BOUNDS") or setting("TPU_HOST_BOUNDS")) == "1,1,1":
        return False
    workers = setting("TPU_PROCESS_ADDRESSES") or setting("TPU_WORKER_HOSTNAMES")
    return not workers or "," in workers


def is_leader() -> bool:
    """The one process that speaks, and that reads and writes the run folder."""
    return jax.process_index() == 0


def leaders[T](arrays: T) -> T:
    """The leader's values of arrays that have the same shapes everywhere."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


def on_leader[T](function: Callable[[], T]) -> T:
    """Call on the leader only; every process gets the small result, or the refusal."""
    if jax.process_count() == 1:
        return function()
    result: Any = None
    if is_leader():
        try:
            result = function()
        except UserError as error:
            result = error
    message = np.frombuffer(pickle.dumps(result), np.uint8)
    result = pickle.loads(leaders(np.resize(message, int(leaders(np.array(len(message)))))).astype(np.uint8).tobytes())
    if isinstance(result, UserError):
        raise result
    return result


def wait_for_all() -> None:
    """Before a program's first run: its hosts must connect within seconds, and may be minutes apart."""
    leaders(np.array(0))


def gathered[T](arrays: T) -> T:
    """Every process's arrays, along a new first axis."""
    if jax.process_count() == 1:
        return jax.tree.map(lambda array: array[None], arrays)
    return multihost_utils.process_allgather(arrays)
