"""Where the time of one training step or prediction goes.

On a CPU, pin it to one core, so that operations do not overlap.
"""

import argparse
import collections
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

# A GPU's trace names the operations only outside command buffers.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")

import jax
import numpy as np
from launches import launches, part_of
from rows import configured

from yolojax.base import compilation_cache
from yolojax.config import Config
from yolojax.inference.backends import JaxBackend
from yolojax.inference.engine import Thresholds
from yolojax.models.network import Network
from yolojax.nn.arrays import folded, initialised
from yolojax.training import speed


def prepared_prediction(config: Config, network: Network) -> tuple[Any, Callable[[], Any]]:
    """The compiled program, and a function that runs it."""
    backend = JaxBackend(folded(network))
    images = np.random.default_rng(0).integers(0, 256, (config.batch, *config.size, 3), np.uint8)
    thresholds = Thresholds(network.head.prediction_score, network.head.prediction_iou)
    arguments = backend._arrays, images, thresholds.as_row(network.head.classes)[None]
    program = backend._compiled.lower(*arguments, ((False, 300),)).compile()
    return program, lambda: program(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", help="model:size:batch")
    parser.add_argument("--predict", action="store_true", help="instead of training")
    parser.add_argument("--fine-tune", action="store_true", help="with the defaults that --init brings")
    options = parser.parse_args()
    compilation_cache.enable()
    config, network = configured(options.row, options.fine_tune)
    prepared = prepared_prediction if options.predict else speed.prepared_step
    step, advance = prepared(config, initialised(network, 0))
    jax.block_until_ready([advance(), advance()])
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(advance())
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))

    launched = launches(step.as_text())
    parts = {each.instruction.name[1:]: part_of(each.instruction) for each in launched}
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:")] or profile.planes
    spent: dict[str, float] = collections.defaultdict(float)
    for event in (event for plane in planes for line in plane.lines for event in line.events):
        if (operation := dict(event.stats).get("hlo_op")) in parts:
            spent[parts[operation]] += event.duration_ns / 1e6
    print(f"{sum(each.moved for each in launched) / 1e9:.2f} GB moved")
    for part, milliseconds in sorted(spent.items()):
        print(f"{part:21}{milliseconds:8.1f} ms {milliseconds / sum(spent.values()):4.0%}")


if __name__ == "__main__":
    main()
