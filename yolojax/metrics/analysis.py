"""Where a detector goes wrong, judged at IoU 0.5."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from yolojax.data.dataset import Dataset, Sample
from yolojax.metrics.breakdown import KINDS, error_breakdown, mean_shares
from yolojax.metrics.matching import IGNORED, MIN_IOU, RIGHT, overlaps, voc_outcomes
from yolojax.metrics.precision import Curve, class_curves, pooled
from yolojax.objects import Detections

BACKGROUND = -1  # the last row and column of the confusion matrix
WORST_IMAGES = 8


@dataclass(frozen=True)
class Sweep:
    """All classes together, keeping the detections that score at least each threshold, from the highest down."""

    threshold: Float[np.ndarray, "t"]
    precision: Float[np.ndarray, "t"]
    recall: Float[np.ndarray, "t"]
    f1: Float[np.ndarray, "t"]

    def best(self) -> dict[str, float]:
        """The four values where F1 peaks; zeros if nothing was detected.

        The threshold is a short decimal between the last score that is kept and the next, so it can be typed as it is.
        """
        if not len(self.f1):
            return dict.fromkeys(vars(self), 0.0)
        peak = self.f1.argmax()
        best = {key: float(values[peak]) for key, values in vars(self).items()}
        last = best["threshold"]
        following = self.threshold[peak + 1] if peak + 1 < len(self.f1) else last - 0.01 * (abs(last) or 1)
        gap = last - float(following)
        return best | {"threshold": round(last - gap / 2, math.ceil(-math.log10(gap / 2)))}


@dataclass(frozen=True)
class Mistakes:
    """An image's errors. A box of the wrong class is both a miss and a false detection."""

    index: int
    image: str
    missed: int
    false: int


@dataclass(frozen=True)
class Analysis:
    """The confusion matrix and the worst images are taken at the threshold of best F1."""

    classes: tuple[str, ...]
    curves: dict[int, Curve]  # by label, for the classes that have objects
    sweep: Sweep
    confusion: Int[np.ndarray, "labelled detected"]
    worst: list[Mistakes]
    breakdown: Int[np.ndarray, "classes 5"]

    def summary(self) -> dict[str, Any]:
        """For JSON. The confusion matrix is the list of its non-zero cells, with None for background."""
        names = [*self.classes, None]
        return {
            "best_f1": self.sweep.best(),
            "errors": dict(zip(KINDS, mean_shares(self.breakdown).tolist(), strict=True)),
            "confusion": [
                {"labelled": names[row], "detected": names[column], "count": int(self.confusion[row, column])}
                for row, column in np.argwhere(self.confusion)
            ],
            "worst_images": [asdict(mistakes) for mistakes in self.worst],
        }


def analyse(dataset: Dataset, found: Sequence[Detections], predicted: Sequence[Detections] | None = None) -> Analysis:
    """`predicted` is what prediction's own NMS leaves, at any score. Whatever has a threshold is judged on it."""
    outcomes = list(map(voc_outcomes, dataset.samples, found))
    predicted, judged = (
        (found, outcomes) if predicted is None else (predicted, list(map(voc_outcomes, dataset.samples, predicted)))
    )
    sweep = _sweep(pooled(predicted).scores, np.concatenate(judged), int(dataset.object_counts().sum()))
    threshold = sweep.best()["threshold"]
    pairs = [
        _label_pairs(sample, each[(each.scores > threshold) & (outcome != IGNORED)])
        for sample, each, outcome in zip(dataset.samples, predicted, judged, strict=True)
    ]
    confusion = np.zeros((len(dataset.classes) + 1,) * 2, int)
    np.add.at(confusion, tuple(np.concatenate(pairs).T), 1)
    return Analysis(
        classes=dataset.classes,
        curves=class_curves(dataset, found, outcomes),
        sweep=sweep,
        confusion=confusion,
        worst=_worst(dataset, pairs),
        breakdown=error_breakdown(dataset, found, outcomes),
    )


def _sweep(scores: Float[np.ndarray, "n"], outcomes: Int[np.ndarray, "n"], objects: int) -> Sweep:
    judged = outcomes != IGNORED
    negated, level = np.unique(-scores[judged], return_inverse=True)
    kept, right = np.bincount(level).cumsum(), np.bincount(level, outcomes[judged] == RIGHT).cumsum()
    return Sweep(-negated, right / kept, right / max(objects, 1), 2 * right / (kept + objects))


def _label_pairs(sample: Sample, found: Detections) -> Int[np.ndarray, "_ 2"]:
    """The labelled and detected class of each match, and of whatever is left, against background.

    Matches within a class come first, then those of the best detection, then the larger overlap.
    """
    boxes, labels = sample.boxes[sample.counted], sample.labels[sample.counted]
    overlap = overlaps(found.boxes, boxes)
    rows, columns = np.nonzero(overlap >= MIN_IOU)
    detected_as, unmatched = np.full(len(labels), BACKGROUND), np.ones(len(found), bool)
    for pair in np.lexsort((-overlap[rows, columns], rows, found.labels[rows] != labels[columns])):
        row, column = rows[pair], columns[pair]
        if unmatched[row] and detected_as[column] == BACKGROUND:
            detected_as[column], unmatched[row] = found.labels[row], False
    false = found.labels[unmatched]
    return np.column_stack([np.append(labels, np.full(len(false), BACKGROUND)), np.append(detected_as, false)])


def _worst(dataset: Dataset, pairs: Sequence[Int[np.ndarray, "_ 2"]]) -> list[Mistakes]:
    flawed = []
    for index, (sample, pair) in enumerate(zip(dataset.samples, pairs, strict=True)):
        missed, false = (pair[pair[:, 0] != pair[:, 1]] != BACKGROUND).sum(axis=0).tolist()
        if missed or false:
            flawed.append(Mistakes(index, sample.name, missed, false))
    return sorted(flawed, key=lambda mistakes: -mistakes.missed - mistakes.false)[:WORST_IMAGES]
