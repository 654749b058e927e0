"""Compile for GPUs on a machine that has none, and count the program's kernels, bytes and memory.

Needs the `cuda13` extra, or `cuda12` for the V100. Nothing runs, so nothing is timed.
"""

import argparse
import collections
import os
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from flax import nnx
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding
from launches import launches, part_of
from rows import configured

from yolojax.base import devices
from yolojax.config import Config
from yolojax.data import stripes
from yolojax.models.network import Network
from yolojax.nn.arrays import folded, initialised
from yolojax.nn.flops import training_flops
from yolojax.training import speed

GPUS = {  # name, capability, cores, FPUs a core, GHz, threads a core, shared kB a block and a core, L2 MB, GB, GB/s
    "H100": ("NVIDIA H100 80GB HBM3", 9, 0, 132, 128, 1.98, 2048, 227, 228, 50, 84.98, 3352.32),
    "T4": ("Tesla T4", 7, 5, 40, 64, 1.59, 1024, 64, 64, 4, 15.8, 320),
    "V100": ("Tesla V100-SXM2-16GB", 7, 0, 80, 64, 1.53, 2048, 96, 96, 6, 16.9, 898),
}
RESIDENT_IMAGES = 1000  # a device


def absent_mesh(gpu: str, count: int) -> Mesh:
    name, major, minor, cores, fpus, clock, threads, block_kb, core_kb, l2_mb, memory_gb, bandwidth = GPUS[gpu]
    target = f"""
    platform_name: "CUDA" device_description_str: "{name}" dnn_version_info {{ major: 9 minor: 10 }}
    gpu_device_info {{
      cuda_compute_capability {{ major: {major} minor: {minor} }} core_count: {cores} fpus_per_core: {fpus}
      clock_rate_ghz: {clock} threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {threads}
      registers_per_block_limit: 65536 registers_per_core_limit: 65536 shared_memory_per_block: 49152
      shared_memory_per_block_optin: {block_kb << 10} shared_memory_per_core: {core_kb << 10}
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535 l2_cache_size: {l2_mb << 20}
      device_memory_size: {round(memory_gb * 1e9)} memory_bandwidth: {round(bandwidth * 1e9)}
    }}"""
    topology = f"1x{max(count // 8, 1)}x{min(count, 8)}"
    return devices.batch_mesh(topologies.get_topology_desc("", "cuda", target_config=target, topology=topology).devices)


def lowered_step(config: Config, network: Network, mesh: Mesh) -> Any:
    step, arguments = speed.made_up_step(config, network, mesh)
    return step.lower(*jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arguments))


def lowered_prediction(config: Config, network: Network, mesh: Mesh) -> Any:
    """The network and its decoding, without NMS, which is float32 everywhere."""
    dtype = devices.prediction_dtype(config.precision, mesh.devices.flat[0])
    graph, state = nnx.split(folded(initialised(network, 0)))

    def predict(state: Any, images: jax.Array) -> Any:
        live = nnx.merge(graph, state)
        return live.decode(live(images.astype(dtype)))

    return jax.jit(predict, in_shardings=(devices.whole(mesh), devices.split(mesh))).lower(
        jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, dtype), state),
        jax.ShapeDtypeStruct((config.batch, *config.size, 3), np.uint8),
    )


def lowered_selection(config: Config, network: Network, mesh: Mesh) -> Any:
    """Picking a window of resident images."""
    window = speed.made_up_window(config.model_copy(update={"batch": 1}))
    like = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[2:], part.dtype), window)
    striped = jax.eval_shape(lambda: stripes.blank(like, RESIDENT_IMAGES * mesh.size, mesh))
    sharding = NamedSharding(mesh, stripes.STRIPED)
    striped = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype, sharding=sharding), striped)
    return stripes.selector(like, mesh).lower(striped, np.zeros((config.batch, window.pixels.shape[1]), np.int32))


PROGRAMS = {"step": lowered_step, "prediction": lowered_prediction, "selection": lowered_selection}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", help="model:size:batch")
    parser.add_argument("--program", choices=PROGRAMS, default="step")
    parser.add_argument("--gpu", choices=GPUS, default="H100")
    parser.add_argument("--devices", type=int, default=1, help="up to 8, or a multiple of 8")
    parser.add_argument("--precision", choices=("auto", "float32", "bfloat16"), default="auto")
    parser.add_argument("--hlo", type=Path, help="a folder for the compiled programs")
    parser.add_argument("--fine-tune", action="store_true", help="with the defaults that --init brings")
    options = parser.parse_args()
    mesh = absent_mesh(options.gpu, options.devices)
    for row in options.rows:
        config, network = configured(row, options.fine_tune)
        config = config.model_copy(update={"precision": options.precision})
        with devices.writing_for("gpu"):
            compiled = PROGRAMS[options.program](config, network, mesh).compile({"xla_gpu_autotune_level": 0})
            flops = config.batch * training_flops(network, config.size)
        program = compiled.as_text()
        if options.hlo:
            (options.hlo / f"{config.model}.txt").write_text(program)
        by_part, convolutions = collections.defaultdict(list), collections.Counter()
        for launch in launches(program):
            for part in ("all", part_of(launch.instruction)):
                by_part[part].append(launch.moved)
            called = launch.instruction.attribute("custom_call_target")
            if launch.instruction.opcode == "convolution" or called.startswith("__cudnn$conv"):
                convolutions[launch.instruction.shape.lstrip("(").partition("[")[0]] += 1
        print(
            f"{row}: " + (f"{flops / 1e12:.2f} TFLOP, " if options.program == "step" else ""),
            f"{devices.step_memory(compiled) / 1e9:.1f} GB of memory, ",
            f"{compiled.memory_analysis().temp_size_in_bytes / 1e9:.2f} GB of it temporary",
            *(f"; {count} convolutions in {dtype}" for dtype, count in convolutions.items()),
            sep="",
        )
        for part, moved in sorted(by_part.items()):
            print(f"  {part:21}{len(moved):6,} kernels {sum(moved) / 1e9:7.1f} GB moved", flush=True)


if __name__ == "__main__":
    main()
