"""Running a detector over a labelled data set, whose classes need not be the model's."""

from collections.abc import Sequence

import numpy as np

from yolojax.console import say
from yolojax.data.classes import matching_classes
from yolojax.data.dataset import Dataset
from yolojax.data.tiles import Tiles
from yolojax.detections import Detections
from yolojax.errors import UserError
from yolojax.inference.detector import Detector
from yolojax.inference.engine import Thresholds


def detect_dataset(detector: Detector, dataset: Dataset) -> list[Detections]:
    """At the evaluation's thresholds, with labels that index the data set's classes."""
    network = detector.network
    if dataset.whole_image != network.classifies:
        raise UserError("a classifier is scored on class folders, and a detector on boxes; these do not match")
    index = np.array(matching_classes(detector.classes, dataset.classes))
    unknown = [name for position, name in enumerate(dataset.classes) if position not in index]
    if len(unknown) == len(dataset.classes):
        raise UserError(f"the model knows {_some(detector.classes)}, but the data holds {_some(dataset.classes)}")
    if unknown:
        say(f"Note: the model has no class named {_some(unknown)}; any such objects count as missed.")
    tiles = Tiles(dataset, detector.size, network.letterbox)
    relabelled = []
    for found in detector.engine.detect_all(tiles, Thresholds.for_evaluation(network)):
        known = index[found.labels] >= 0
        relabelled.append(Detections(found.boxes[known], found.scores[known], index[found.labels][known]))
    return relabelled


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
