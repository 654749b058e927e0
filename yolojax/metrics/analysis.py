"""Where a detector goes wrong, judged at IoU 0.5."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.data.dataset import Dataset
from yolojax.metrics.matching import IGNORED, RIGHT, Comparison, greedy_matches, places_in_groups
from yolojax.metrics.scores import Curve, voc_curves
from yolojax.objects import Detections

BACKGROUND = -1  # the last row and column of the confusion matrix
WORST_IMAGES = 8
KINDS = ("correct", "localisation", "similar", "other", "background")

# Hoiem, Chodpathumwan and Dai, "Diagnosing Error in Object Detectors". The last three are like nothing else.
VOC_GROUPS = (
    "airplane bicycle boat bus car motorcycle train",
    "bird cat cow dog horse person sheep",
    "chair couch diningtable",
    "airplane bird",
    *("bottle", "pottedplant", "tv"),
)
COCO_SUPERCATEGORIES = (
    "person",
    "bicycle car motorcycle airplane bus train truck boat",
    "trafficlight firehydrant stopsign parkingmeter bench",
    "bird cat dog horse sheep cow elephant bear zebra giraffe",
    "backpack umbrella handbag tie suitcase",
    "frisbee skis snowboard sportsball kite baseballbat baseballglove skateboard surfboard tennisracket",
    "bottle wineglass cup fork knife spoon bowl",
    "banana apple sandwich orange broccoli carrot hotdog pizza donut cake",
    "chair couch pottedplant bed diningtable toilet",
    "tv laptop mouse remote keyboard cellphone",
    "microwave oven toaster sink refrigerator",
    "book clock vase scissors teddybear hairdrier toothbrush",
)
COCO_SPELLING = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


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


def analyse(
    dataset: Dataset, found: Sequence[Detections] | Comparison, predicted: Sequence[Detections] | None = None
) -> Analysis:
    """`found` is as in `score`. `predicted` is what prediction's own NMS leaves, at any score.

    Whatever has a threshold is judged on `predicted`, if that is given.
    """
    compared = found if isinstance(found, Comparison) else Comparison(dataset, found)
    shown = compared if predicted is None else Comparison(dataset, predicted)
    sweep = _sweep(shown)
    images, labelled, detected = _label_pairs(shown, sweep.best()["threshold"])
    confusion = np.zeros((len(dataset.classes) + 1,) * 2, int)
    np.add.at(confusion, (labelled, detected), 1)
    missed, false = (
        np.bincount(images[(labelled != detected) & (side != BACKGROUND)], minlength=len(dataset))
        for side in (labelled, detected)
    )
    flawed = np.argsort(-missed - false, kind="stable")[: min(np.count_nonzero(missed + false), WORST_IMAGES)].tolist()
    worst = [Mistakes(index, dataset.samples[index].name, int(missed[index]), int(false[index])) for index in flawed]
    breakdown = _breakdown(compared, similar_classes(dataset.classes))
    return Analysis(dataset.classes, voc_curves(compared), sweep, confusion, worst, breakdown)


def mean_shares(counts: Int[np.ndarray, "classes 5"]) -> Float[np.ndarray, "5"]:
    """Each kind's share, averaged over the classes that have detections; zeros if none has."""
    counts = counts[counts.any(axis=1)]
    return (counts / counts.sum(axis=1, keepdims=True)).sum(axis=0) / max(len(counts), 1)


def similar_classes(classes: Sequence[str]) -> Bool[np.ndarray, "classes classes"]:
    """By VOC's groups if all the names are VOC's, by COCO's if all are COCO's; otherwise no two classes are alike."""
    names = [re.sub(r"[ _-]", "", name.lower()) for name in classes]
    names = [COCO_SPELLING.get(name, name) for name in names]
    for groups in (VOC_GROUPS, COCO_SUPERCATEGORIES):
        member = np.array([[name in group.split() for group in groups] for name in names])
        if member.any(axis=1).all():
            return member @ member.T
    return np.eye(len(names), dtype=bool)


def _sweep(compared: Comparison) -> Sweep:
    scores, outcomes, objects = -compared.found.scores, compared.voc_outcomes, compared.object_counts.sum()
    negated, counts = np.unique(scores[outcomes != IGNORED], return_counts=True)
    kept, right = counts.cumsum(), np.sort(scores[outcomes == RIGHT]).searchsorted(negated, side="right")
    return Sweep(-negated, right / kept, right / max(objects, 1), 2 * right / (kept + objects))


def _label_pairs(compared: Comparison, threshold: float) -> Int[np.ndarray, "3 _"]:
    """The image and the labelled and detected class of each match, and of whatever is left, against background.

    Matches within a class come first, then those of the best detection, then the larger overlap.
    """
    found, labels = compared.found, compared.labels
    kept = (found.scores > threshold) & (compared.voc_outcomes != IGNORED)
    rows, columns, values = compared.pairs(kept[compared.rows] & compared.counted[compared.columns])
    order = np.lexsort((-values, compared.ranking[rows], found.labels[rows] != labels[columns]))
    rows, columns = rows[order], columns[order]
    won = greedy_matches(rows, columns, places_in_groups(compared.images[rows]), np.ones_like(rows)) > 0
    detected_as = np.full(len(labels), BACKGROUND)
    detected_as[columns[won]], kept[rows[won]] = found.labels[rows[won]], False
    false = [compared.images[kept], np.full(kept.sum(), BACKGROUND), found.labels[kept]]
    return np.hstack([np.array([compared.object_images, labels, detected_as])[:, compared.counted], false])


def _breakdown(compared: Comparison, similar: Bool[np.ndarray, "classes classes"]) -> Int[np.ndarray, "classes 5"]:
    """The YOLO paper's analysis: how many of a class's top N detections are of each kind, if it has N objects.

    A detection is of the first of `KINDS` that fits, so a second box on an object is a localisation error.
    """
    alike = similar[compared.found.labels[compared.rows], compared.labels[compared.columns]]
    fits = [compared.voc_outcomes == RIGHT, compared.rows[compared.same], compared.rows[alike], compared.rows]
    scores, kinds, counts = compared.found.scores, np.full(len(compared.found), len(fits), np.int8), []
    for kind in reversed(range(len(fits))):
        kinds[fits[kind]] = kind
    for rows, objects in zip(compared.class_rows, compared.object_counts, strict=True):
        judged = rows.start + np.flatnonzero(compared.voc_outcomes[rows] != IGNORED)
        top = judged[scores[judged] >= scores[judged[:objects]].min(initial=np.inf)]
        top = top[np.lexsort((compared.images[top], -scores[top]))[:objects]]  # equal scores go in the samples' order
        counts.append(np.bincount(kinds[top], minlength=len(KINDS)))
    return np.array(counts)
