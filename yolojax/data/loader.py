"""Which images a step sees, and getting them to the devices.

The epochs' permutations, end to end, are cut into batches. Each place in the batch is a *lane*, and a *window* is a few
consecutive steps. A sample's mosaic partners are the other images of its lane in its window. So a step depends on
(seed, step) alone, a mosaic needs no other device, and resident and streamed sets give the same windows.
"""

import functools
import itertools
import math
from collections.abc import Generator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Int

from yolojax.base import devices
from yolojax.base.threads import map_ahead
from yolojax.data import stripes
from yolojax.data.tiles import Tile, Tiles

RESIDENT_SHARE = 0.3  # of `devices.device_room`
HOST_CACHE_SHARE = 0.25  # of `devices.host_room`, when streaming
LOADING_ROUNDS = 8


@functools.lru_cache(maxsize=4)
def _permutation(images: int, seed: int, epoch: int) -> Int[np.ndarray, "n"]:
    return np.random.default_rng([seed, epoch]).permutation(images)


def window_indices(images: int, batch: int, depth: int, seed: int, window: int) -> Int[np.ndarray, "lanes depth"]:
    """The images of steps `window * depth` onwards. A batch that an epoch leaves short fills from the next."""
    epochs, places = np.divmod(np.arange(window * depth * batch, (window + 1) * depth * batch), images)
    chosen = [_permutation(images, seed, epoch)[places[epochs == epoch]] for epoch in range(epochs[0], epochs[-1] + 1)]
    return np.concatenate(chosen).reshape(depth, batch).T.astype(np.int32)


def fits_on_devices(tiles: Tiles, mesh: Mesh, step_bytes: int = 0) -> bool:
    """Whether the set can be resident beside the step, on every host. All hosts must ask, and get one answer."""
    share = len(tiles) * sum(part.size * part.dtype.itemsize for part in jax.tree.leaves(_one_of(tiles))) / mesh.size
    in_transit = 2 * share / LOADING_ROUNDS * len(mesh.local_devices)
    fits = share <= RESIDENT_SHARE * devices.device_room(step_bytes)
    return all(devices.from_all_hosts("resident", fits and in_transit <= RESIDENT_SHARE * devices.host_memory()))


def window_shapes(tiles: Tiles, mesh: Mesh, batch: int, depth: int) -> Tile:
    """Stands for a window, to compile the step before any image is decoded."""
    return jax.tree.map(
        lambda part: jax.ShapeDtypeStruct((batch, depth, *part.shape), part.dtype, sharding=devices.split(mesh)),
        _one_of(tiles),
    )


def _one_of(tiles: Tiles) -> Any:
    """The shapes and dtypes of a tile."""
    return jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), tiles.stack(np.arange(0)))


class Loader:
    """Yields, for each step, its window: tiles with the leading axes (lane, depth), split over devices by lane."""

    def __init__(
        self, tiles: Tiles, mesh: Mesh, batch: int, depth: int, seed: int, resident: bool, step_bytes: int = 0
    ) -> None:
        self.tiles, self.mesh, self.depth = tiles, mesh, depth
        self._indices = functools.partial(window_indices, len(tiles), batch, depth, seed)
        self._resident = None
        if resident:
            self._resident = self._load_all()
            self._select = stripes.selector(_one_of(tiles), mesh)
        else:
            self.tiles = tiles.caching(int(HOST_CACHE_SHARE * devices.host_room(step_bytes)))

    def windows(self, first_step: int) -> Generator[Tile]:
        numbers = itertools.count(first_step // self.depth)
        # Every host must launch device programs in one order, so only decoding may run ahead on a thread.
        source = (
            map_ahead(
                lambda number: self._load(self._indices(number)), numbers, ahead=max(4 // self.depth, 1), threads=1
            )
            if self._resident is None
            else (self._select(self._resident, self._indices(number)) for number in numbers)
        )
        served = first_step % self.depth
        try:
            for window in source:
                yield from itertools.repeat(window, self.depth - served)
                served = 0
        finally:
            source.close()

    def _load(self, indices: Int[np.ndarray, "..."]) -> Tile:
        """Each host decodes only the rows that its own devices hold."""
        sharding = devices.split(self.mesh)
        placed = sharding.addressable_devices_indices_map(indices.shape)
        shards = [jax.device_put(self.tiles.stack(indices[rows]), device) for device, rows in placed.items()]

        def joined(*parts: jax.Array) -> jax.Array:
            return jax.make_array_from_single_device_arrays((len(indices), *parts[0].shape[1:]), sharding, list(parts))

        return jax.tree.map(joined, *shards)

    def _load_all(self) -> Tile:
        """In rounds, so that no host holds its whole share, and no device holds it twice."""
        each = self.mesh.size * math.ceil(len(self.tiles) / (self.mesh.size * LOADING_ROUNDS))
        firsts = range(0, len(self.tiles), each)
        resident, store = stripes.blank(_one_of(self.tiles), each * len(firsts), self.mesh), stripes.storer(self.mesh)
        for first in firsts:
            rows = self._load(np.arange(first, first + each) % len(self.tiles))
            devices.from_all_hosts("decoded", first)  # devices wait for each other less patiently than hosts do
            resident = store(jax.block_until_ready(resident), rows, first)
        return resident
