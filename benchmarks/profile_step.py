"""Where the time of one training step goes. On a CPU, pin it to one core, so that operations do not overlap."""

import argparse
import collections
import os
import tempfile
from pathlib import Path

# A GPU's trace names the operations only outside command buffers.
os.environ.setdefault("XLA_FLAGS", "--xla_gpu_enable_command_buffer=")

import jax
from launches import launches, part_of

from yolojax import devices
from yolojax.configuring import configure
from yolojax.models.arrays import initialised
from yolojax.training import speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", help="model:size:batch")
    flags = dict(zip(("model", "size", "batch"), parser.parse_args().row.split(":"), strict=True))
    devices.prepare()
    config, _ = configure(None, flags | {"data.source": "-", "pretrained": False})
    step, advance = speed.prepared_step(config, initialised(speed.blank_network(config, 80), 0))
    jax.block_until_ready([advance(), advance()])
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(advance())
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))

    parts = {each.instruction.name[1:]: part_of(each.instruction) for each in launches(step.as_text())}
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:")] or profile.planes
    spent: dict[str, float] = collections.defaultdict(float)
    for event in (event for plane in planes for line in plane.lines for event in line.events):
        if (operation := dict(event.stats).get("hlo_op")) in parts:
            spent[parts[operation]] += event.duration_ns / 1e6
    for part, milliseconds in sorted(spent.items()):
        print(f"{part:21}{milliseconds:8.1f} ms {milliseconds / sum(spent.values()):4.0%}")


if __name__ == "__main__":
    main()
