"""Reading, writing and rescoring COCO results: a list of `image_id`, `category_id`, `bbox` and `score`."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Int
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from yolojax.base import files
from yolojax.base.documents import read_json
from yolojax.base.errors import UserError
from yolojax.base.outputs import write_whole
from yolojax.data.classes import COCO_IDS
from yolojax.data.dataset import Dataset, Sample
from yolojax.metrics.matching import MIN_IOU, box_iou, corner_and_size, rows_by_value
from yolojax.objects import Detections

AS_LABELLED = "are the labels' own"
DECISIVE = 3  # how many times as many objects one numbering must explain as the next

Length = Annotated[FiniteFloat, Field(ge=0)]
Category = Annotated[int, Field(ge=-(2**63), lt=2**63)]


@dataclass(slots=True)
class Entry:
    image_id: int | str
    category_id: Category
    bbox: tuple[FiniteFloat, FiniteFloat, Length, Length]
    score: FiniteFloat
    yolojax_split: str | None = None


class Results(NamedTuple):
    path: str
    entries: list[Entry]

    @property
    def split(self) -> str | None:
        """The split that they were saved for, where that takes more than the label file to tell."""
        return self.entries[0].yolojax_split if self.entries else None

    def by_sample(self, dataset: Dataset) -> tuple[list[Detections], list[str]]:
        """The detections of each sample, and notes for the user."""
        index_of = {str(sample.id): index for index, sample in enumerate(dataset.samples)}  # some tools quote numbers
        for number, entry in enumerate(self.entries, start=1):
            if str(entry.image_id) not in index_of:
                raise UserError(f"{self.path}: entry {number}: this split has no image with the id {entry.image_id!r}")
        boxes = np.array([entry.bbox for entry in self.entries]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        scores = np.array([entry.score for entry in self.entries])
        everything = Detections(boxes, scores, np.array([entry.category_id for entry in self.entries], int))
        rows = rows_by_value(np.array([index_of[str(entry.image_id)] for entry in self.entries], int), len(dataset))
        found = [everything[own[np.argsort(-scores[own], kind="stable")]] for own in rows]
        ids, notes = self._category_ids(everything.labels, found, dataset)
        order = ids.argsort()
        return [replace(each, labels=order[ids.searchsorted(each.labels, sorter=order)]) for each in found], notes

    def _category_ids(
        self, used: Int[np.ndarray, "n"], found: Sequence[Detections], dataset: Dataset
    ) -> tuple[Int[np.ndarray, "classes"], list[str]]:
        """Each class's id in this file, and notes. Where labels count from 0, tools number results in three ways."""
        numberings = {AS_LABELLED: np.array(dataset.category_ids)}
        if min(dataset.category_ids) == 0 and self.split is None:
            numberings["count from 1"] = numberings[AS_LABELLED] + 1
            if len(dataset.classes) == len(COCO_IDS) and used.max(initial=0) > len(COCO_IDS):
                numberings["are COCO's, from 1 to 90"] = np.array(COCO_IDS)
        possible = [name for name, ids in numberings.items() if np.isin(used, ids).all()]
        if not possible:
            first = np.isin(used, numberings[AS_LABELLED]).argmin()
            raise UserError(f"{self.path}: entry {first + 1}: the data set has no category with the id {used[first]}")

        chosen, notes, subject = possible[0], [], f"the category ids of {self.path}"
        if len(possible) > 1 and len(used):
            labels, ids = np.hstack([_best_matches(*image) for image in zip(dataset.samples, found, strict=True)])
            own, other = (np.count_nonzero(numberings[name][labels] == ids) for name in possible)
            if other > DECISIVE * own:
                chosen = possible[1]
            elif own <= DECISIVE * other:
                notes.append(f"it is ambiguous whether {subject} count from 0 or from 1; taking 0")
        if chosen != AS_LABELLED:
            notes.append(f"{subject} {chosen}, and are scored so")
        return numberings[chosen], notes


def read_results(path: epath.PathLike) -> Results:
    """The list may also be the `annotations` of a whole COCO file."""
    content = read_json(str(path), files.MAX_INDEX_BYTES)
    entries = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(entries, list):
        raise UserError(f"{path}: expected a list of detections, or an object with such a list as its 'annotations'")
    try:
        return Results(str(path), TypeAdapter(Annotated[list[Entry], Field(fail_fast=True)]).validate_python(entries))
    except ValidationError as error:
        problem = error.errors()[0]
        index, *keys = problem["loc"]
        where = ": ".join(map(str, [path, f"entry {int(index) + 1}", *keys[:1]]))
        raise UserError(f"{where}: {problem['msg']}, in {reprlib.repr(entries[int(index)])}") from error


def write_results(
    path: epath.PathLike, dataset: Dataset, found: Sequence[Detections], split: str | None = None
) -> None:
    """One detection a line. Scores keep all their digits, since ties would change the ranking."""
    mark = {"yolojax_split": split} if split else {}
    lines = [
        json.dumps(
            {"image_id": sample.id, "category_id": dataset.category_ids[label], "bbox": box, "score": score} | mark
        )
        for sample, each in zip(dataset.samples, found, strict=True)
        for label, box, score in zip(
            each.labels, corner_and_size(each.boxes).T.tolist(), each.scores.tolist(), strict=True
        )
    ]
    write_whole(path, ("[\n" + ",\n".join(lines) + "\n]\n").encode())


def rescore(theirs: Detections, ours: Detections) -> Detections:
    """Their boxes, each scored (their score + support) / 2, as the YOLO paper gave a second opinion on Fast R-CNN's.

    A box's support is the largest of our score × IoU, among our boxes of its class with IoU ≥ 0.5, and 0 without one.
    The paper names these two ingredients but gives no formula. Halving keeps scores within 0..1.
    """
    overlap = box_iou(ours, theirs)
    agree = np.equal.outer(theirs.labels, ours.labels) & (overlap >= MIN_IOU)
    support = (overlap * ours.scores).max(axis=1, where=agree, initial=0)
    scores = (theirs.scores + support) / 2
    return replace(theirs, scores=scores)[np.argsort(-scores, kind="stable")]


def _best_matches(sample: Sample, found: Detections) -> Int[np.ndarray, "2 m"]:
    """The label of each object that was found at all, and the category id of the best result on it."""
    rows, columns = np.nonzero(box_iou(sample, found) >= MIN_IOU)
    objects, firsts = np.unique(columns, return_index=True)
    return np.array([sample.labels[objects], found.labels[rows[firsts]]])
