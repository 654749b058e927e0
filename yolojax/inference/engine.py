"""From fitted images to detections, in batches of one shape."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from yolojax.base.threads import map_ahead
from yolojax.data.dataset import Dataset
from yolojax.data.letterbox import Letterbox
from yolojax.data.tiles import Tiles
from yolojax.inference.backends import Backend, JaxBackend
from yolojax.metrics.scores import USUAL_LIMIT, detection_limit
from yolojax.models.network import Network
from yolojax.objects import Detections

Fitted = tuple[Letterbox, UInt8[np.ndarray, "h w 3"]]
LONGEST_WAIT = 4  # batches, for others of an image's shape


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
    def for_evaluation(cls, network: Network, dataset: Dataset) -> Thresholds:
        if network.head.classifies:
            return cls(0, 1, multi_label=True, limit=5)
        return cls(0.001, network.head.evaluation_iou, multi_label=True, limit=detection_limit(dataset))


class Engine:
    """Gives its backend, for each input size, two batch sizes only: one image, and a full batch."""

    def __init__(self, network: Network, backend: Backend | None = None) -> None:
        self.classes, self.backend = network.head.classes, backend or JaxBackend(network)
        self.batch_size = self.backend.batch_size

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
        """In order, with several batches under way."""

        def detect_batch(chunk: dict[int, Fitted]) -> Iterable[tuple[int, Sequence[Detections]]]:
            return zip(chunk, self._run(list(chunk.values()), thresholds, batch), strict=True)

        early: dict[int, Sequence[Detections]] = {}
        due, at_once = 0, self.backend.at_once
        for found in map_ahead(detect_batch, _batches_of_one_shape(images, batch), at_once - 1, at_once):
            early.update(found)
            while due in early:
                yield early.pop(due)
                due += 1

    def detect_one(self, image: Fitted, thresholds: Thresholds) -> Detections:
        return self._run([image], [thresholds], 1, alone=True)[0][0]

    def _run(
        self, chunk: list[Fitted], thresholds: Sequence[Thresholds], batch: int, alone: bool = False
    ) -> list[list[Detections]]:
        pixels = np.stack([pixels for _, pixels in chunk] + [chunk[-1][1]] * (batch - len(chunk)))
        cuts = np.array([each.as_row(self.classes) for each in thresholds])
        ranked = self.backend(pixels, cuts, tuple(each[2:4] for each in thresholds), alone)

        def unpadded(fit: Letterbox, boxes: Any, scores: Any, labels: Any) -> Detections:
            return Detections(fit.to_original(boxes[scores > 0]), scores[scores > 0], labels[scores > 0])

        return [[unpadded(fit, *(part[row] for part in each)) for each in ranked] for row, (fit, _) in enumerate(chunk)]


def _batches_of_one_shape(images: Iterable[Fitted], batch: int) -> Iterator[dict[int, Fitted]]:
    """Images by their position. A rare shape goes in a batch that is not full, so that memory stays bounded."""
    waiting: dict[tuple[int, int], dict[int, Fitted]] = {}
    for position, image in enumerate(images):
        waiting.setdefault(image[0].size, {})[position] = image
        for shape, chunk in list(waiting.items()):
            if len(chunk) == batch or position - next(iter(chunk)) >= LONGEST_WAIT * batch:
                yield waiting.pop(shape)
    yield from waiting.values()
