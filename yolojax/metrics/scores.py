"""The scores of a split: COCO's, as pycocotools gives them, VOC's, and a classifier's."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from yolojax.data.dataset import Dataset
from yolojax.metrics.matching import IGNORED, RIGHT, WRONG, Comparison, corner_and_size, places_in_groups
from yolojax.objects import Detections

NUMBERS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
CLASS_SCORES = ("ap", "ap50", "voc07_ap", "voc_ap")
RUN_SCORES = ("ap", "ap50", "top1", "top5")  # those that a run logs and charts
AREA_RANGES = {"": (0, 1e10), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, 1e10)}
VOC07_RECALLS, COCO_RECALLS = np.arange(11) / 10, np.linspace(0, 1, 101)
USUAL_LIMIT = 300  # detections that are kept in an image
COCO_LIMIT = 100  # of those, how many of one class are scored


@dataclass(frozen=True)
class Curve:
    """One class's precision as each further object is found, raised to the best at any higher recall; or else 0."""

    precision: Float[np.ndarray, "*ious objects"]
    objects: int

    @classmethod
    def of(cls, outcomes: Int[np.ndarray, "*ious n"], objects: int, unlisted: Int[np.ndarray, "n"] | int = 0) -> Self:
        """From the outcomes of detections, best first, and the number of further wrong ones that outrank each."""
        right, precision = outcomes == RIGHT, np.zeros((*outcomes.shape[:-1], objects))
        judged = (outcomes != IGNORED).cumsum(axis=-1) + unlisted
        precision[np.arange(objects) < right.sum(axis=-1, keepdims=True)] = right.cumsum(axis=-1)[right] / judged[right]
        return cls(np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1], objects)

    def at(self, recalls: Float[np.ndarray, "r"]) -> Float[np.ndarray, "*ious r"]:
        """Precision at these recalls."""
        return self.precision[..., np.searchsorted(np.arange(1, self.objects + 1) / self.objects, recalls)]

    def area(self) -> float:
        """All-point average precision."""
        return float(self.precision.mean())


def score(dataset: Dataset, found: Sequence[Detections] | Comparison, limit: int | None = None) -> dict[str, Any]:
    """COCO's twelve numbers and VOC's two, averaged over the classes that have objects, and `per_class`.

    Scores are in 0..1, and None where no object defines them.

    Args:
        dataset: The labels.
        found: The detections of each sample, whose boxes are scored. To score anything else, such as masks or key
            points, pass `Comparison(dataset, found, similarity)`.
        limit: How many detections of a class in an image COCO's numbers count. By default it is 100, or the
            `detection_limit` if an image has more objects of one class than that.
    """
    compared = found if isinstance(found, Comparison) else Comparison(dataset, found)
    places = places_in_groups(compared.object_images[compared.counted], compared.labels[compared.counted])
    beyond = float(np.count_nonzero(places >= COCO_LIMIT) / max(len(places), 1))
    limit = limit or (detection_limit(dataset) if beyond else COCO_LIMIT)
    by_label = _coco_numbers(compared, limit)
    for label, curve in voc_curves(compared).items():
        by_label[label] |= {"voc07_ap": fmean(curve.at(VOC07_RECALLS)), "voc_ap": curve.area()}

    def mean(key: str) -> float | None:
        values = [numbers[key] for numbers in by_label if key in numbers]
        return fmean(values) if values else None

    return {
        **{key: mean(key) for key in NUMBERS},
        "voc07_map": mean("voc07_ap"),
        "voc_map": mean("voc_ap"),
        "coco_limit": limit,
        "beyond_coco_limit": beyond,
        "per_class": {
            name: {"objects": int(objects), **{key: numbers.get(key) for key in CLASS_SCORES}}
            for name, objects, numbers in zip(dataset.classes, compared.object_counts, by_label, strict=True)
        },
    }


def classification_score(dataset: Dataset, found: Sequence[Detections]) -> dict[str, float]:
    """The shares of samples whose one label is the best guess, and is among the best five."""
    pairs = list(zip(dataset.samples, found, strict=True))
    return {f"top{k}": fmean(sample.labels[0] in each.labels[:k] for sample, each in pairs) for k in (1, 5)}


def detection_limit(dataset: Dataset) -> int:
    """Twice the objects of the fullest image, in hundreds, so that false detections don't push true ones out."""
    fullest = max(int(np.count_nonzero(sample.counted)) for sample in dataset.samples)
    return max(USUAL_LIMIT, -(-2 * fullest // 100) * 100)


def voc_curves(compared: Comparison) -> dict[int, Curve]:
    """The curve at IoU 0.5 of each class with objects, by label."""
    classes = enumerate(zip(compared.class_rows, compared.object_counts.tolist(), strict=True))
    return {label: Curve.of(compared.voc_outcomes[rows], objects) for label, (rows, objects) in classes if objects}


def _coco_numbers(compared: Comparison, limit: int) -> list[dict[str, float]]:
    """For each class, those of the twelve numbers that it has objects for."""
    low, high = np.array([*AREA_RANGES.values()]).T[..., None]
    areas = corner_and_size(compared.found.boxes)[2:].prod(axis=0)
    places = places_in_groups(compared.found.labels, compared.images)
    counted = compared.counted & (low <= compared.areas) & (compared.areas <= high)
    hits, outcomes = compared.coco_outcomes(places < limit, counted)
    # A detection that takes no object is wrong only in the range of its own area.
    wrong = (places < limit) & (low <= areas) & (areas <= high)
    outcomes[(outcomes == WRONG) & ~wrong[:, None, hits]] = IGNORED
    wrong[:, hits] = False

    by_label: list[dict[str, float]] = [{} for _ in compared.class_rows]
    for index, size in enumerate(AREA_RANGES):
        counts = np.bincount(compared.labels[counted[index]])
        for label in np.flatnonzero(counts):
            rows, objects = compared.class_rows[label], int(counts[label])
            own = slice(*hits.searchsorted([rows.start, rows.stop]))
            curve = Curve.of(outcomes[index, :, own], objects, wrong[index, rows].cumsum()[hits[own] - rows.start])
            ap, recall = curve.at(COCO_RECALLS).mean(axis=1), (outcomes[index, :, own] == RIGHT).mean(axis=0) / objects
            numbers = {f"ap{size}": ap.mean(), f"ar{size or 100}": recall.sum()}
            if not size:
                numbers |= {"ap50": ap[0], "ap75": ap[5]}
                numbers |= {f"ar{most}": recall[places[hits[own]] < most].sum() for most in (1, 10)}
            by_label[label] |= {key: float(value) for key, value in numbers.items()}
    return by_label
