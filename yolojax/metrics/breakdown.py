"""The YOLO paper's error analysis: what each class's top N detections are, N being its number of objects."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.data.dataset import Dataset, Sample
from yolojax.metrics.matching import IGNORED, RIGHT, overlaps
from yolojax.metrics.precision import rankings
from yolojax.metrics.similar import similar_classes
from yolojax.objects import Detections

KINDS = ("correct", "localisation", "similar", "other", "background")
NEAR_IOU = 0.1


def error_breakdown(
    dataset: Dataset, found: Sequence[Detections], outcomes: Sequence[Int[np.ndarray, "_"]]
) -> Int[np.ndarray, "classes 5"]:
    """How many of each class's top detections are of each kind."""
    similar = similar_classes(dataset.classes)
    kinds = np.concatenate([_kinds(*image, similar) for image in zip(dataset.samples, found, outcomes, strict=True)])
    judged = np.concatenate(outcomes) != IGNORED
    counts = np.zeros((len(dataset.classes), len(KINDS)), int)
    for label, objects, rows in rankings(dataset, found):
        counts[label] = np.bincount(kinds[rows[judged[rows]][:objects]], minlength=len(KINDS))
    return counts


def mean_shares(counts: Int[np.ndarray, "classes 5"]) -> Float[np.ndarray, "5"]:
    """Each kind's share, averaged over the classes that have detections; zeros if none has."""
    counts = counts[counts.any(axis=1)]
    return (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0) / max(len(counts), 1)


def _kinds(
    sample: Sample, found: Detections, outcomes: Int[np.ndarray, "n"], similar: Bool[np.ndarray, "classes classes"]
) -> Int[np.ndarray, "n"]:
    """The first of `KINDS` that fits. A second box on an object is thus a localisation error, as in Hoiem's tool."""
    near = overlaps(found.boxes, sample.boxes, sample.crowd) > NEAR_IOU
    same, alike = np.equal.outer(found.labels, sample.labels), similar[np.ix_(found.labels, sample.labels)]
    fits = [outcomes == RIGHT, (near & same).any(axis=1), (near & alike).any(axis=1), near.any(axis=1)]
    return np.select(fits, range(len(fits)), default=len(fits))
