"""The devices in use: their platform, dtype, mesh and memory."""

import collections
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import distributed
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from yolojax.base import memory

FLOAT16_TENSOR_CORES = re.compile(r"V100|\bT4G?\b|RTX|TITAN V")  # of Volta and Turing; the GTX 16 series has none
DAY_MS = 24 * 3600 * 1000  # a dead host is noticed by its heartbeat, so a slow one is waited for
_rounds: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)

# `with writing_for("gpu")` traces programs as on that platform. It is part of the key of jit's caches.
writing_for = jax.make_user_context()


def platform() -> str:
    """`cpu`, `gpu` or `tpu`. A few operations are written differently for each."""
    return writing_for.value or jax.default_backend()


def compute_dtype(precision: str = "auto", device: Any = None) -> np.dtype:
    """For training. Never float16, whose gradients underflow without a loss scale."""
    if precision == "auto":
        precision = "float32" if platform() == "cpu" or _emulates_bfloat16(device) else "bfloat16"
    return jnp.dtype(precision)


def prediction_dtype(precision: str = "auto", device: Any = None) -> np.dtype:
    """As for training, but float16 on a GPU whose tensor cores take nothing else."""
    device = device or jax.local_devices()[0]
    if precision == "auto" and _emulates_bfloat16(device) and FLOAT16_TENSOR_CORES.search(device.device_kind):
        return jnp.dtype("float16")
    return compute_dtype(precision, device)


def describe_dtype(dtype: np.dtype, device: Any = None) -> str:
    """What really runs."""
    if dtype == jnp.bfloat16 and _emulates_bfloat16(device):
        return "float32 arithmetic on bfloat16 values (this GPU has no bfloat16 arithmetic)"
    return str(dtype)


def _emulates_bfloat16(device: Any) -> bool:
    """Before Ampere, XLA widens the operands of each convolution to float32, and narrows its result."""
    capability = str(getattr(device or jax.local_devices()[0], "compute_capability", ""))  # "7.5", or AMD's "gfx90a"
    return re.fullmatch(r"[1-7]\.\d", capability) is not None


def compiler_options() -> dict[str, Any]:
    if platform() != "cpu":
        return {}
    return {
        "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE",  # the programs run no slower for it
        "xla_backend_optimization_level": 1,  # nor for this
    }


def batch_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """One axis over all devices of all hosts, or over those given."""
    return Mesh(np.array(devices or jax.devices()), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))


def split(mesh: Mesh) -> NamedSharding:
    """Each device holds its share of the first axis."""
    return NamedSharding(mesh, PartitionSpec("batch"))


def whole(mesh: Mesh) -> NamedSharding:
    """Each device holds everything."""
    return NamedSharding(mesh, PartitionSpec())


def shared_out(function: Callable[[jax.Array], jax.Array], rows: jax.Array) -> jax.Array:
    """`function` of rows that all devices hold. Under `use_abstract_mesh`, each does a share, and all get all."""
    mesh: Any = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.size == 1:
        return function(rows)
    padded = jnp.pad(rows, [(0, -len(rows) % mesh.size)] + [(0, 0)] * (rows.ndim - 1))
    done = jax.shard_map(function, mesh=mesh, in_specs=split(mesh).spec, out_specs=split(mesh).spec)(padded)
    return jax.lax.with_sharding_constraint(done, whole(mesh))[: len(rows)]


def put(tree: Any, sharding: NamedSharding) -> Any:
    """Place host arrays that every process holds alike."""
    return jax.tree.map(lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__), tree)


def from_all_hosts[T](topic: str, value: T) -> list[T]:
    """Every process's small JSON value, through the coordinator: it needs no device and compiles nothing."""
    job = distributed.global_state
    if job.client is None:
        return [value]
    key = f"yolojax/{topic}/{next(_rounds[topic])}"
    job.client.key_value_set(f"{key}/{job.process_id}", json.dumps(value))
    return [json.loads(job.client.blocking_key_value_get(f"{key}/{host}", DAY_MS)) for host in range(job.num_processes)]


def host_memory() -> int:
    """Bytes that this process may still take: its share of what is free in the machine and under its cgroups."""
    return memory.free_share()


def device_memory() -> int:
    """Bytes that one device may use."""
    return _memory_statistics().get("bytes_limit", host_memory() // jax.local_device_count())


def on_huge_pages(step: Any) -> Callable[..., Any]:
    """On the CPU, XLA allocates a step's buffers anew each time, and faulting in small pages takes a third of it."""
    size = step.memory_analysis().temp_size_in_bytes * jax.local_device_count() if platform() == "cpu" else 0
    return memory.in_advised_memory(step, size, jax.block_until_ready)


def step_memory(step: Any) -> int:
    """Bytes that a compiled step, which donates its state, takes on each device."""
    plan = step.memory_analysis()
    return plan.argument_size_in_bytes + plan.temp_size_in_bytes


def device_room(step_bytes: int = 0) -> int:
    """The bytes of a device of which caches take their shares, beside a step of that size."""
    return _room(device_memory(), step_bytes)


def host_room(step_bytes: int = 0) -> int:
    """The same of the host, which on the CPU also holds the step."""
    return _room(host_memory(), step_bytes * jax.local_device_count() if platform() == "cpu" else 0)


def _room(total: int, step_bytes: int) -> int:
    """The shares add up to 0.45, and so take two thirds at most of what the step leaves."""
    return max(min(total, int(1.5 * (total - step_bytes))), 0)


def peak_memory() -> int | None:
    """The most bytes that were in use on one accelerator."""
    return _memory_statistics().get("peak_bytes_in_use")


def _memory_statistics() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats() or {}


def describe() -> str:
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"
