"""Compile the training step for an H100 on a machine that has none, and count its kernels, bytes and memory.

Needs the `cuda13` extra. Nothing runs, so nothing is timed.
"""

import argparse
import collections
import os
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from jax.experimental import topologies
from launches import launches, part_of
from rows import configured

from yolojax import devices
from yolojax.models.flops import training_flops
from yolojax.training import speed

H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  l2_cache_size: 52428800 device_memory_size: 84978434048 memory_bandwidth: 3352320000000
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", help="model:size:batch")
    parser.add_argument("--hlo", type=Path, help="a folder for the compiled programs")
    options = parser.parse_args()
    mesh = devices.batch_mesh(topologies.get_topology_desc("", "cuda", target_config=H100, topology="1x1x1").devices)
    for row in options.rows:
        config, network = configured(row)
        with devices.writing_for("gpu"):
            step, arguments = speed.made_up_step(config, network, mesh)
            shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), arguments)
            compiled = step.lower(*shapes).compile({"xla_gpu_autotune_level": 0})
            flops = config.batch * training_flops(network, config.size)
        program = compiled.as_text()
        if options.hlo:
            (options.hlo / f"{config.model}.txt").write_text(program)
        memory, by_part = compiled.memory_analysis(), collections.defaultdict(list)
        for launch in launches(program):
            for part in ("all", part_of(launch.instruction)):
                by_part[part].append(launch.moved)
        planned = memory.argument_size_in_bytes + memory.temp_size_in_bytes
        print(f"{row}: {flops / 1e12:.2f} TFLOP, {planned / 1e9:.1f} GB of memory")
        for part, moved in sorted(by_part.items()):
            print(f"  {part:21}{len(moved):6,} kernels {sum(moved) / 1e9:7.1f} GB moved", flush=True)


if __name__ == "__main__":
    main()
