"""One of the two hosts of `test_two_hosts`. It writes what it saw, as JSON."""

import itertools
import json
import sys
import types
from pathlib import Path

import jax
import numpy as np
import psutil
from jax._src import compiler

from yolojax.base import compilation_cache, devices
from yolojax.data.loader import Loader, fits_on_devices
from yolojax.data.sources import open_data
from yolojax.data.tiles import Tiles
from yolojax.training import cluster


def main(coordinator, index, scenes, report):
    cluster.join(coordinator, 2, index, 300)
    compilation_cache.enable()
    tiles, mesh = Tiles(open_data(scenes, splits=["train"]).splits["train"], (16, 16), True), devices.batch_mesh()
    hits, seen = [], {}
    jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and hits.append(event))

    def programs_loaded():
        """By a fresh run, whose resident images must be the streamed ones."""
        jax.clear_caches()
        hits.clear()
        feeds = [itertools.islice(Loader(tiles, mesh, 8, 8, 0, resident).windows(0), 9) for resident in (True, False)]
        for ours, theirs in zip(*map(jax.tree.leaves, map(list, feeds)), strict=True):
            for own, other in zip(ours.addressable_shards, theirs.addressable_shards, strict=True):
                np.testing.assert_array_equal(own.data, other.data)
        return len(hits)

    # Each host calls from a line of its own, as if they were started by different commands or from different folders.
    if index == 0:
        seen["cold"] = programs_loaded()
    if index == 1:
        seen["cold"] = programs_loaded()
    seen["leader warm"] = programs_loaded()
    # JAX lets only process 0 write. With every host warm, it is as in a folder that GPU hosts share.
    compiler.distributed = types.SimpleNamespace(global_state=types.SimpleNamespace(process_id=0, client=None))
    programs_loaded()
    seen["all warm"] = programs_loaded()

    psutil.virtual_memory = lambda: types.SimpleNamespace(available=100 << 20, total=64 << 30)
    seen["memory"], seen["fits"] = devices.host_memory(), fits_on_devices(tiles, mesh)
    devices.host_memory = lambda: 1000 if index else 64 << 30
    seen["fits if one is short"] = fits_on_devices(tiles, mesh)
    Path(report).write_text(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
