"""The scores of a split. `found` has an entry for each sample; a score that no object defines is None."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from yolojax.data.dataset import Dataset
from yolojax.metrics.coco import NUMBERS, coco_numbers
from yolojax.metrics.limits import scoring_limit, share_beyond_coco_limit
from yolojax.metrics.matching import coco_outcomes, voc_outcomes
from yolojax.metrics.precision import COCO_RECALLS, VOC07_RECALLS, Curve, class_curves, rankings
from yolojax.objects import Detections

CLASS_SCORES = ("ap", "ap50", "voc07_ap", "voc_ap")


def score(dataset: Dataset, found: Sequence[Detections]) -> dict[str, Any]:
    """COCO's twelve numbers and VOC's two, averaged over the classes that have objects, and `per_class`."""
    dataset, found = _in_id_order(dataset, found)
    by_label = coco_numbers(dataset, found, limit := scoring_limit(dataset))
    for label, curve in class_curves(dataset, found, list(map(voc_outcomes, dataset.samples, found))).items():
        by_label[label] |= {"voc07_ap": fmean(curve.at(VOC07_RECALLS)), "voc_ap": curve.area()}

    def mean(key: str) -> float | None:
        return _mean(numbers[key] for numbers in by_label.values() if key in numbers)

    return {
        **{key: mean(key) for key in NUMBERS},
        "voc07_map": mean("voc07_ap"),
        "voc_map": mean("voc_ap"),
        "coco_limit": limit,
        "beyond_coco_limit": share_beyond_coco_limit(dataset),
        "per_class": {
            name: {"objects": int(objects), **{key: by_label.get(label, {}).get(key) for key in CLASS_SCORES}}
            for label, (name, objects) in enumerate(zip(dataset.classes, dataset.object_counts(), strict=True))
        },
    }


def quick_score(dataset: Dataset, found: Sequence[Detections]) -> dict[str, float | None]:
    """The `ap` and `ap50` of `score`, in a fraction of its time: no Python object is made for a detection."""
    dataset, found = _in_id_order(dataset, found)
    outcomes = np.concatenate(list(map(partial(coco_outcomes, limit=scoring_limit(dataset)), dataset.samples, found)))
    by_class = [
        [Curve.of(at_one_iou, objects).at(COCO_RECALLS).mean() for at_one_iou in outcomes[rows].T]
        for _, objects, rows in rankings(dataset, found)
    ]
    return {"ap": _mean(map(fmean, by_class)), "ap50": _mean(by_iou[0] for by_iou in by_class)}


def classification_score(dataset: Dataset, found: Sequence[Detections]) -> dict[str, float]:
    """The shares of samples whose one label is the best guess, and is among the best five."""
    pairs = list(zip(dataset.samples, found, strict=True))
    return {f"top{k}": fmean(sample.labels[0] in each.labels[:k] for sample, each in pairs) for k in (1, 5)}


def _in_id_order(dataset: Dataset, found: Sequence[Detections]) -> tuple[Dataset, Sequence[Detections]]:
    """COCO ranks equal scores by image id."""
    pairs = sorted(zip(dataset.samples, found, strict=True), key=lambda pair: pair[0].id)
    samples, found = zip(*pairs, strict=True)
    return replace(dataset, samples=samples), found


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None
