"""The compiled path from fitted images to detections, over this host's devices."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from yolojax.base import devices
from yolojax.base.threads import map_ahead
from yolojax.data.dataset import Dataset
from yolojax.data.letterbox import Letterbox
from yolojax.data.tiles import Tiles
from yolojax.metrics.scores import USUAL_LIMIT, detection_limit
from yolojax.models.network import Network
from yolojax.nms import suppress
from yolojax.nn.arrays import arrays_of, with_arrays
from yolojax.objects import Detections

Fitted = tuple[Letterbox, UInt8[np.ndarray, "h w 3"]]
AT_ONCE = 2
LONGEST_WAIT = 4  # batches, for others of an image's shape
ACCELERATOR_BATCH = 32  # images a device, at 640 px or less


class Thresholds(NamedTuple):
    score: float
    iou: float
    multi_label: bool = False
    limit: int = USUAL_LIMIT
    labels: tuple[int, ...] | None = None  # the classes to keep, if not all

    def as_row(self, classes: int) -> Float[np.ndarray, "_"]:
        """Those that may change without a compilation: the score, the IoU, and 1 for each class to keep."""
        wanted = np.ones(classes) if self.labels is None else np.isin(np.arange(classes), self.labels)
        return np.hstack([self.score, self.iou, wanted], dtype=np.float32)

    @classmethod
    def for_evaluation(cls, network: Network, dataset: Dataset) -> "Thresholds":
        if network.head.classifies:
            return cls(0, 1, multi_label=True, limit=5)
        return cls(0.001, network.head.evaluation_iou, multi_label=True, limit=detection_limit(dataset))


class Engine:
    """Compiles, for each input size, for two batch sizes only: one image, and a full batch."""

    def __init__(self, network: Network, precision: str = "auto") -> None:
        self.dtype = devices.prediction_dtype(precision)
        self.mesh = devices.batch_mesh(jax.local_devices())
        self._network = network
        self._compiled = jax.jit(self._detect, static_argnames="kinds", compiler_options=devices.compiler_options())
        self.load(network)

    def load(self, network: Network) -> None:
        """Take other weights for the same architecture, without compiling again."""
        named = arrays_of(network)
        self._names, arrays = list(named), [np.asarray(array, self.dtype) for array in named.values()]
        self._arrays = jax.device_put(arrays, devices.whole(self.mesh))
        self._in_float32 = functools.cache(lambda: Engine(network, "float32"))

    def batch_size(self, size: tuple[int, int]) -> int:
        """A CPU gains nothing from a batch that outgrows its cache."""
        pixels = 160 * 160 * 8 if devices.platform() == "cpu" else 640 * 640 * ACCELERATOR_BATCH
        return min(max(pixels // (size[0] * size[1]), 1), ACCELERATOR_BATCH) * self.mesh.size

    def detect_all(self, tiles: Tiles, *thresholds: Thresholds) -> list[list[Detections]]:
        """For each of `thresholds`, the detections of each image. The network runs once."""
        batch = self.batch_size(tiles.size)
        order = sorted(range(len(tiles)), key=lambda index: tiles.fits[index].size)
        fitted = map_ahead(lambda index: (tiles.fits[index], tiles.pixels(index)), order, 2 * batch + 2)
        found = dict(zip(order, self.detect(fitted, thresholds, batch), strict=True))
        return [[found[index][kind] for index in range(len(tiles))] for kind in range(len(thresholds))]

    def detect(
        self, images: Iterable[Fitted], thresholds: Sequence[Thresholds], batch: int
    ) -> Iterator[Sequence[Detections]]:
        """In order. Two batches are under way at once, which fills the gaps that each leaves on a device or a core."""

        def detect_batch(chunk: dict[int, Fitted]) -> Iterable[tuple[int, Sequence[Detections]]]:
            return zip(chunk, self._run(list(chunk.values()), thresholds, batch), strict=True)

        early: dict[int, Sequence[Detections]] = {}
        due = 0
        for found in map_ahead(detect_batch, _batches_of_one_shape(images, batch), ahead=AT_ONCE - 1, threads=AT_ONCE):
            early.update(found)
            while due in early:
                yield early.pop(due)
                due += 1

    def detect_one(self, image: Fitted, thresholds: Thresholds) -> Detections:
        return self._run([image], [thresholds], 1)[0][0]

    def _run(self, chunk: list[Fitted], thresholds: Sequence[Thresholds], batch: int) -> list[list[Detections]]:
        pixels = np.stack([pixels for _, pixels in chunk] + [chunk[-1][1]] * (batch - len(chunk)))
        images = jax.device_put(pixels, self._sharding(batch))
        cuts = np.array([each.as_row(self._network.head.classes) for each in thresholds])
        ranked = jax.device_get(self._compiled(self._arrays, images, cuts, tuple(each[2:4] for each in thresholds)))
        if self.dtype == np.float16 and np.isnan(ranked[0][1]).any():
            return self._in_float32()._run(chunk, thresholds, batch)

        def unpadded(fit: Letterbox, boxes: Any, scores: Any, labels: Any) -> Detections:
            return Detections(fit.to_original(boxes[scores > 0]), scores[scores > 0], labels[scores > 0])

        return [[unpadded(fit, *(part[row] for part in each)) for each in ranked] for row, (fit, _) in enumerate(chunk)]

    def _detect(
        self,
        arrays: list[Any],
        images: UInt8[Array, "n h w 3"],
        cuts: Float[Array, "k _"],
        kinds: tuple[tuple[bool, int], ...],
    ) -> list[list[Array]]:
        """NMS runs once for each row of `cuts`, with its `multi_label` and `limit` in `kinds`."""

        def on_each_device(arrays: list[Any], images: Array, cuts: Array) -> list[list[Array]]:
            network = with_arrays(self._network, dict(zip(self._names, arrays, strict=True)))

            def suppressed(boxes: Array, scores: Array) -> list[list[Array]]:
                kept = [
                    suppress(boxes, scores, cut[0], cut[1], limit, multi_label, classes=cut[2:] > 0)
                    for cut, (multi_label, limit) in zip(cuts, kinds, strict=True)
                ]
                return [[each.take(boxes), each.scores, each.labels] for each in kept]

            outputs = network(images.astype(self.dtype))
            ranked = jax.vmap(suppressed)(*network.decode(outputs))
            if self.dtype == np.float16:  # it ends at 65,504; NaN scores say that the network went beyond
                finite = jnp.array([jnp.isfinite(output).all() for output in jax.tree.leaves(outputs)]).all()
                ranked[0][1] = jnp.where(finite, ranked[0][1], jnp.nan)
            return ranked

        # Left to itself, XLA would gather the batch for NMS's ranking, and keep all devices' loops in step.
        rows, whole = self._sharding(len(images)).spec, devices.whole(self.mesh).spec
        mapped = jax.shard_map(
            on_each_device, mesh=self.mesh, in_specs=(whole, rows, whole), out_specs=rows, check_vma=False
        )
        return mapped(arrays, images, cuts)

    def _sharding(self, batch: int) -> jax.sharding.NamedSharding:
        return devices.whole(self.mesh) if batch % self.mesh.size else devices.split(self.mesh)


def _batches_of_one_shape(images: Iterable[Fitted], batch: int) -> Iterator[dict[int, Fitted]]:
    """Images by their position. A rare shape goes in a batch that is not full, so that memory stays bounded."""
    waiting: dict[tuple[int, int], dict[int, Fitted]] = {}
    for position, image in enumerate(images):
        waiting.setdefault(image[0].size, {})[position] = image
        for shape, chunk in list(waiting.items()):
            if len(chunk) == batch or position - next(iter(chunk)) >= LONGEST_WAIT * batch:
                yield waiting.pop(shape)
    yield from waiting.values()
