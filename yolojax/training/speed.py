"""Timing the real training step, and inference, on made-up images."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from yolojax.augment.batch import object_slots, window_depth
from yolojax.base import devices
from yolojax.config import Config
from yolojax.data.letterbox import Letterbox
from yolojax.data.tiles import Tile
from yolojax.heads.interface import ModelSpec
from yolojax.inference.backends import JaxBackend
from yolojax.inference.engine import Engine, Thresholds
from yolojax.models.network import Network
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, count_parameters, folded, initialised
from yolojax.nn.flops import training_flops
from yolojax.objects import Objects
from yolojax.training.optimizer import initial_state
from yolojax.training.packing import Packing
from yolojax.training.plan import check_batch
from yolojax.training.schedule import Schedule
from yolojax.training.step import make_step

OBJECTS_EACH = 7  # COCO's mean


def seconds_each(call: Callable[[], Any], repeats: int) -> float:
    """The median of three runs of `repeats` calls, after one call to warm up."""

    def run(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            result = call()
        jax.block_until_ready(result)
        return (time.perf_counter() - started) / count

    run(1)
    return statistics.median(run(repeats) for _ in range(3))


def matrix_rate(dtype: np.dtype) -> float:
    """FLOP/s of one device on a large matrix product. Random values, since zeros draw less power and run faster."""
    side = 2048 if devices.platform() == "cpu" else 8192
    matrix, product = jax.random.normal(jax.random.key(0), (side, side), dtype), jax.jit(jnp.matmul)
    return 2 * side**3 / seconds_each(lambda: product(matrix, matrix), 2 if devices.platform() == "cpu" else 50)


def made_up_step(config: Config, network: Network, mesh: Mesh) -> tuple[Any, tuple[Any, ...]]:
    """The jitted step, and arguments for it on the host."""
    packing = Packing(network, config)
    state = initial_state(arrays_of(network), packing, config)
    hyper = Schedule(config, 100 * config.batch).as_array(1)
    arguments = state, made_up_window(config), np.zeros(2, np.int32), hyper, np.zeros(mesh.size, np.int32)
    return make_step(network, packing, config, object_slots(np.array([OBJECTS_EACH]), config.augment), mesh), arguments


def prepared_step(config: Config, network: Network) -> tuple[Any, Callable[[], Any]]:
    """The compiled step, and a function that takes the next one."""
    mesh = devices.batch_mesh()
    jitted, (state, window, seed_and_step, hyper, requests) = made_up_step(config, network, mesh)
    state = devices.put(state, devices.whole(mesh))
    window, requests = devices.put((window, requests), devices.split(mesh))
    others = window, seed_and_step, hyper, requests
    step = jitted.lower(state, *others).compile()
    launch = devices.on_huge_pages(step)

    def advance() -> Any:
        nonlocal state
        state, outcome = launch(state, *others)
        return outcome

    return step, advance


def blank_network(config: Config, classes: int) -> Network:
    check_batch(config)
    return build(ModelSpec(config.model, config.size, tuple(map(str, range(classes))), config.options))


def measure(config: Config, network: Network, repeats: int, device_rate: float) -> dict[str, Any]:
    network = initialised(network, config.seed)
    started = time.perf_counter()
    step, advance = prepared_step(config, network)
    compile_seconds = time.perf_counter() - started
    step_seconds = seconds_each(advance, repeats)
    flops = config.batch * training_flops(network, config.size)
    return {
        "model": config.model,
        "size": config.size,
        "batch": config.batch,
        "parameters": count_parameters(network),
        "images_per_second": config.batch / step_seconds,
        "step_seconds": step_seconds,
        "compile_seconds": compile_seconds,
        "peak_memory_bytes": devices.step_memory(step),
        "bytes_accessed": step.cost_analysis().get("bytes accessed"),
        "matrix_rate_share": flops / step_seconds / (device_rate * jax.device_count()),
        "predict_seconds": _latency(folded(network), config, repeats),
    }


def _latency(network: Network, config: Config, repeats: int) -> float:
    engine = Engine(network, JaxBackend(network, config.precision))
    image = Letterbox.of(config.size, config.size, letterbox=True), np.zeros((*config.size, 3), np.uint8)
    thresholds = Thresholds(network.head.prediction_score, network.head.prediction_iou)
    return seconds_each(lambda: engine.detect_one(image, thresholds), repeats)


def made_up_window(config: Config) -> Tile:
    rng, lead = np.random.default_rng(0), (config.batch, window_depth(config.augment))
    extent = np.array(config.size[::-1], np.float32)
    corner, size = rng.uniform(0, 0.6, (*lead, OBJECTS_EACH, 2)), rng.uniform(0.03, 0.4, (*lead, OBJECTS_EACH, 2))
    return Tile(
        rng.integers(0, 256, (*lead, *config.size, 3), np.uint8),
        np.tile(np.pad(extent, (2, 0)), (*lead, 1)),
        Objects(
            np.concatenate([corner * extent, (corner + size) * extent], axis=-1, dtype=np.float32),
            np.zeros((*lead, OBJECTS_EACH), np.int32),
            np.ones((*lead, OBJECTS_EACH), bool),
        ),
    )
