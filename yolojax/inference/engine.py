"""The compiled path from fitted images to detections, over this host's devices."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from yolojax import devices
from yolojax.data.fitting import Fit
from yolojax.data.tiles import Tiles
from yolojax.detections import Detections
from yolojax.models.family import Network
from yolojax.nms import Ranked, suppress
from yolojax.prefetch import chunks, map_ahead

Fitted = tuple[Fit, UInt8[np.ndarray, "h w 3"]]
AT_ONCE = 2
ACCELERATOR_BATCH = 32  # images a device, at 640 px or less


class Thresholds(NamedTuple):
    score: float
    iou: float
    multi_label: bool = False
    limit: int = 300

    @classmethod
    def for_evaluation(cls, network: Network) -> "Thresholds":
        if network.classifies:
            return cls(0, 1, multi_label=True, limit=5)
        return cls(0.001, network.evaluation_iou, multi_label=True)


class Engine:
    """Compiles, for each input size, for two batch sizes only: one image, and a full batch."""

    def __init__(self, network: Network, precision: str = "auto") -> None:
        self.dtype = devices.compute_dtype(precision)
        self.mesh = devices.batch_mesh(jax.local_devices())
        self._graph, state = nnx.split(network)
        self._structure = jax.tree.structure(state)
        self._compiled = jax.jit(
            self._detect, static_argnames=("multi_label", "limit"), compiler_options=devices.compiler_options()
        )
        self.load(network)

    def load(self, network: Network) -> None:
        """Take other weights for the same architecture, without compiling again."""
        arrays = [np.asarray(array, self.dtype) for array in jax.tree.leaves(nnx.state(network))]
        self._arrays = jax.device_put(arrays, devices.whole(self.mesh))

    def batch_size(self, size: tuple[int, int]) -> int:
        """A CPU gains nothing from a batch that outgrows its cache."""
        pixels = 160 * 160 * 8 if devices.platform() == "cpu" else 640 * 640 * ACCELERATOR_BATCH
        return min(max(pixels // (size[0] * size[1]), 1), ACCELERATOR_BATCH) * self.mesh.size

    def detect_all(self, tiles: Tiles, thresholds: Thresholds) -> list[Detections]:
        batch = self.batch_size(tiles.size)
        fitted = map_ahead(lambda index: (tiles.fits[index], tiles.pixels(index)), range(len(tiles)), 2 * batch + 2)
        return list(self.detect(fitted, thresholds, batch))

    def detect(self, images: Iterable[Fitted], thresholds: Thresholds, batch: int) -> Iterator[Detections]:
        """In order. Two batches are under way at once, which fills the gaps that each leaves on a device or a core."""
        alike = itertools.groupby(images, lambda image: image[0].size)
        batches = (chunk for _, run in alike for chunk in chunks(run, batch))
        detect_batch = functools.partial(self._run, thresholds=thresholds, batch=batch)
        for found in map_ahead(detect_batch, batches, ahead=AT_ONCE - 1, threads=AT_ONCE):
            yield from found

    def detect_one(self, image: Fitted, thresholds: Thresholds) -> Detections:
        return self._run([image], thresholds, 1)[0]

    def _run(self, chunk: list[Fitted], thresholds: Thresholds, batch: int) -> list[Detections]:
        pixels = np.stack([pixels for _, pixels in chunk] + [chunk[-1][1]] * (batch - len(chunk)))
        images, cuts = jax.device_put(pixels, self._sharding(batch)), np.array(thresholds[:2], np.float32)
        found = jax.device_get(self._compiled(self._arrays, images, cuts, thresholds.multi_label, thresholds.limit))
        return [
            Detections(fit.to_original(boxes[scores > 0]), scores[scores > 0], labels[scores > 0])
            for (fit, _), boxes, scores, labels in zip(chunk, *found, strict=False)
        ]

    def _detect(
        self, arrays: list[Any], images: UInt8[Array, "n h w 3"], cuts: Float[Array, "2"], multi_label: bool, limit: int
    ) -> Ranked:
        def on_each_device(arrays: list[Any], images: Array, cuts: Array) -> Ranked:
            network = nnx.merge(self._graph, jax.tree.unflatten(self._structure, arrays))
            boxes, scores = network.decode(network(images.astype(self.dtype)))
            return jax.vmap(lambda b, s: suppress(b, s, cuts[0], cuts[1], limit, multi_label))(boxes, scores)

        # Left to itself, XLA would gather the batch for NMS's ranking, and keep all devices' loops in step.
        rows, whole = self._sharding(len(images)).spec, devices.whole(self.mesh).spec
        mapped = jax.shard_map(
            on_each_device, mesh=self.mesh, in_specs=(whole, rows, whole), out_specs=rows, check_vma=False
        )
        return mapped(arrays, images, cuts)

    def _sharding(self, batch: int) -> jax.sharding.NamedSharding:
        return devices.whole(self.mesh) if batch % self.mesh.size else devices.split(self.mesh)
