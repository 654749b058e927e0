"""Which class a results file means by a category id. Where labels count from 0, tools number results in three ways."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from yolojax.base.errors import UserError
from yolojax.data.classes import COCO_IDS
from yolojax.data.dataset import Dataset
from yolojax.metrics.matching import MIN_IOU, overlaps
from yolojax.objects import Detections

AS_LABELLED = "are the labels' own"
DECISIVE = 3  # how many times as many objects one numbering must explain as the next

Rows = Sequence[Int[np.ndarray, "_"]]  # for each sample, which of the results are its own


def labels_of(
    results: Detections, rows: Rows, dataset: Dataset, path: str, our_own: bool
) -> tuple[Int[np.ndarray, "n"], list[str]]:
    """The label of each result, given its category id in `results.labels`; and notes for the user."""
    numberings = {AS_LABELLED: np.array(dataset.category_ids)}
    if min(dataset.category_ids) == 0 and not our_own:
        numberings["count from 1"] = numberings[AS_LABELLED] + 1
        if len(dataset.classes) == len(COCO_IDS) and results.labels.max(initial=0) > len(COCO_IDS):
            numberings["are COCO's, from 1 to 90"] = np.array(COCO_IDS)
    possible = [name for name, ids in numberings.items() if np.isin(results.labels, ids).all()]
    if not possible:
        first = np.isin(results.labels, numberings[AS_LABELLED]).argmin()
        raise UserError(f"{path}: entry {first + 1}: the data set has no category with the id {results.labels[first]}")

    chosen, notes = possible[0], []
    if len(possible) > 1 and len(results):
        labels, ids = _best_matches(results, rows, dataset)
        own, other = (np.count_nonzero(numberings[name][labels] == ids) for name in possible)
        if other > DECISIVE * own:
            chosen = possible[1]
        elif own <= DECISIVE * other:
            notes.append(f"it is ambiguous whether the category ids of {path} count from 0 or from 1; taking 0")
    if chosen != AS_LABELLED:
        notes.append(f"the category ids of {path} {chosen}, and are scored so")
    order = numberings[chosen].argsort()
    return order[np.searchsorted(numberings[chosen][order], results.labels)], notes


def _best_matches(results: Detections, rows: Rows, dataset: Dataset) -> Int[np.ndarray, "2 m"]:
    """The label of each object that was found at all, and the category id of the best result on it."""
    pairs = [np.zeros((2, 0), int)]
    for sample, own in zip(dataset.samples, rows, strict=True):
        if len(own):
            own = own[np.argsort(-results.scores[own], kind="stable")]
            hits = overlaps(results.boxes[own], sample.boxes) >= MIN_IOU
            pairs.append(np.array([sample.labels, results.labels[own[hits.argmax(0)]]])[:, hits.any(0)])
    return np.hstack(pairs)
