"""Precision against recall, and the ways to average it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from yolojax.data.dataset import Dataset
from yolojax.metrics.matching import IGNORED, RIGHT
from yolojax.objects import Detections

VOC07_RECALLS = np.arange(11) / 10
COCO_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Curve:
    """One class's precision at each right detection, raised to the best at any higher recall."""

    precision: Float[np.ndarray, "right"]
    objects: int

    @classmethod
    def of(cls, outcomes: Int[np.ndarray, "n"], objects: int) -> Self:
        """From the outcomes of a class's detections, best first."""
        ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == RIGHT) + 1
        precision = np.arange(1, len(ranks) + 1) / ranks
        return cls(np.maximum.accumulate(precision[::-1])[::-1], objects)

    def at(self, recalls: Float[np.ndarray, "r"]) -> Float[np.ndarray, "r"]:
        """Precision at these recalls; 0 at those never reached."""
        reached = np.arange(1, len(self.precision) + 1) / self.objects
        return np.append(self.precision, 0)[np.searchsorted(reached, recalls)]

    def area(self) -> float:
        """All-point average precision."""
        return float(self.precision.sum() / self.objects)


def pooled(found: Sequence[Detections]) -> Detections:
    """The detections of all images, one image after another."""
    return Detections(
        np.concatenate([each.boxes for each in found]),
        np.concatenate([each.scores for each in found]),
        np.concatenate([each.labels for each in found]),
    )


def rows_by_value(values: Int[np.ndarray, "n"], limit: int) -> list[Int[np.ndarray, "_"]]:
    """For each whole number below the limit, where it occurs in `values`, in order."""
    return np.split(np.argsort(values, kind="stable"), np.bincount(values, minlength=limit).cumsum()[:-1])


def rankings(dataset: Dataset, found: Sequence[Detections]) -> Iterator[tuple[int, int, Int[np.ndarray, "_"]]]:
    """For each class with objects: its label, their number, and its rows of the pooled detections, best first."""
    everything, counts = pooled(found), dataset.object_counts()
    for label, rows in enumerate(rows_by_value(everything.labels, len(counts))):
        if counts[label]:
            yield label, int(counts[label]), rows[np.argsort(-everything.scores[rows], kind="stable")]


def class_curves(
    dataset: Dataset, found: Sequence[Detections], outcomes: Sequence[Int[np.ndarray, "_"]]
) -> dict[int, Curve]:
    """The curve of each class with objects, by label."""
    joined = np.concatenate(outcomes)
    return {label: Curve.of(joined[rows], objects) for label, objects, rows in rankings(dataset, found)}
