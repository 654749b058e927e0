"""Running a detector over a labelled data set, whose classes need not be the model's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from yolojax.base.errors import UserError
from yolojax.base.names import matching_classes, some
from yolojax.data.dataset import Dataset
from yolojax.data.tiles import Tiles
from yolojax.inference.detector import Detector
from yolojax.inference.engine import Thresholds
from yolojax.objects import Detections


class Detected(NamedTuple):
    """For each image, with labels that index the data set's classes."""

    found: list[Detections]  # at the evaluation's thresholds
    predicted: list[Detections]  # as `predict` would give them, but down to the evaluation's least score
    notes: list[str]


def detect_dataset(
    detector: Detector, dataset: Dataset, iou: float | None = None, limit: int | None = None
) -> Detected:
    network = detector.network
    if dataset.whole_image != network.head.classifies:
        raise UserError("a classifier is scored on class folders, and a detector on boxes; these do not match")
    index, notes = _class_index(detector.classes, dataset.classes)
    usual = Thresholds.for_evaluation(network, dataset)
    evaluation = usual._replace(iou=usual.iou if iou is None else iou, limit=limit or usual.limit)
    prediction = detector.thresholds._replace(score=evaluation.score, limit=evaluation.limit)
    if evaluation.limit > detector.thresholds.limit:
        notes.append(f"up to {evaluation.limit:,} detections an image are kept; predict needs --limit for that")
    tiles = Tiles(dataset, detector.size, network.head.letterbox)
    tiles = tiles.for_detection(network.stride if detector.spec.trims_padding else None)

    def relabelled(found: Detections) -> Detections:
        return replace(found, labels=index[found.labels])[index[found.labels] >= 0]

    found, predicted = (
        list(map(relabelled, each)) for each in detector.engine.detect_all(tiles, evaluation, prediction)
    )
    return Detected(found, predicted, notes)


def _class_index(known: Sequence[str], labelled: Sequence[str]) -> tuple[Int[np.ndarray, "known"], list[str]]:
    """For each of the model's classes, the data's class of that name or -1; and notes for the user."""
    index = np.array(matching_classes(known, labelled))
    unknown = [name for position, name in enumerate(labelled) if position not in index]
    if unknown and len(known) == len(labelled) == 1:
        return np.zeros(1, int), [f"the model's only class, {some(known)}, is scored as {some(labelled)}"]
    if len(unknown) == len(labelled):
        raise UserError(f"the model knows {some(known)}, but the data holds {some(labelled)}")
    return index, [f"the model has no class named {some(unknown)}; any such objects count as missed"] * bool(unknown)
