"""Which images a step sees, and getting them to the devices.

The epochs' permutations, end to end, are cut into batches. Each place in the batch is a *lane*, and a *window* is a few
consecutive steps. A sample's mosaic partners are the other images of its lane in its window. So a step depends on
(seed, step) alone, a mosaic needs no other device, and resident and streamed sets give the same windows.
"""

import functools
import itertools
from collections.abc import Generator

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from yolojax import devices
from yolojax.data.tiles import Tile, Tiles
from yolojax.prefetch import map_ahead

RESIDENT_SHARE = 0.3  # of a device's memory
HOST_CACHE_SHARE = 0.25  # of the host's, when streaming


@functools.lru_cache(maxsize=4)
def _permutation(images: int, seed: int, epoch: int) -> Int[np.ndarray, "n"]:
    return np.random.default_rng([seed, epoch]).permutation(images)


def window_indices(images: int, batch: int, depth: int, seed: int, window: int) -> Int[np.ndarray, "lanes depth"]:
    """The images of steps `window * depth` onwards. A batch that an epoch leaves short fills from the next."""
    epochs, places = np.divmod(np.arange(window * depth * batch, (window + 1) * depth * batch), images)
    chosen = [_permutation(images, seed, epoch)[places[epochs == epoch]] for epoch in range(epochs[0], epochs[-1] + 1)]
    return np.concatenate(chosen).reshape(depth, batch).T.astype(np.int32)


def fits_on_devices(tiles: Tiles, mesh: Mesh) -> bool:
    """The same answer on every host. A host holds its share while it decodes, so that must fit too."""
    share = len(tiles) * tiles.bytes_each / mesh.size
    room = min(devices.device_memory(), devices.host_memory() / len(mesh.local_devices))
    return share <= RESIDENT_SHARE * (int(room) >> 30 << 30)


class Feed:
    """Yields, for each step, its window: tiles with the leading axes (lane, depth), split over devices by lane."""

    def __init__(self, tiles: Tiles, mesh: Mesh, batch: int, depth: int, seed: int, resident: bool) -> None:
        self.tiles, self.mesh, self.depth = tiles, mesh, depth
        self._indices = functools.partial(window_indices, len(tiles), batch, depth, seed)
        self._resident = None
        if resident:
            self._resident = self._load(np.arange(len(tiles) + -len(tiles) % mesh.size) % len(tiles))
            self._select = jax.jit(_select, out_shardings=devices.split(mesh))
        else:
            self.tiles = tiles.caching(int(HOST_CACHE_SHARE * devices.host_memory()))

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
        return Tile._make(
            jax.make_array_from_single_device_arrays((len(indices), *parts[0].shape[1:]), sharding, list(parts))
            for parts in zip(*shards, strict=True)
        )


def _select(resident: Tile, indices: Int[Array, "lanes depth"]) -> Tile:
    """A step's worth at a time, which bounds the buffer that the devices exchange."""
    return jax.tree.map(lambda rows: jnp.stack([rows[column] for column in indices.T], axis=1), resident)
