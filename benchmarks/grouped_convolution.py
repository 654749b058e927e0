"""Processor time of two grouped 3×3 layers on the CPU: ours, XLA's own grouped convolution, and one dense group."""

import time

import jax
import jax.numpy as jnp
from flax import nnx

from yolojax.base import devices
from yolojax.nn.arrays import folded, initialised
from yolojax.nn.layers import Conv

WIDTH = 128
MAPS = jnp.ones((4, 40, 40, WIDTH))


def forward(layers: list[Conv], x: jax.Array) -> jax.Array:
    return nnx.Sequential(*layers)(x)


def milliseconds(groups: int, platform: str, training: bool) -> float:
    layers = [initialised(Conv(WIDTH, WIDTH, 3, groups=groups), seed) for seed in range(2)]
    layers = [nnx.view(layer, use_running_average=False) if training else folded(layer) for layer in layers]
    function = jax.grad(lambda *own: (forward(*own) ** 2).sum(), (0, 1)) if training else forward
    arguments, times = (jax.device_put(layers), MAPS), []
    with devices.writing_for(platform):
        traced = jax.jit(function).lower(*arguments)
    compiled = traced.compile(devices.compiler_options())
    for _ in range(4):
        start = time.process_time()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.process_time() - start)
    return 1e3 * min(times)


if __name__ == "__main__":
    print("| groups | form | forward, ms | with gradients, ms |\n| --- | --- | --- | --- |")
    for groups, platform in [(1, "cpu"), (8, "cpu"), (8, "export"), (WIDTH, "cpu"), (WIDTH, "export")]:
        times = " | ".join(f"{milliseconds(groups, platform, training):.1f}" for training in (False, True))
        print(f"| {groups} | {'ours' if platform == 'cpu' else 'XLA'} | {times} |", flush=True)
