"""COCO results files: a list of `image_id`, `category_id`, `bbox` (x, y, width, height) and `score`."""

import json
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from etils import epath
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from yolojax.base import files
from yolojax.base.documents import read_json
from yolojax.base.errors import UserError
from yolojax.base.outputs import write_whole
from yolojax.data.dataset import Dataset
from yolojax.metrics.category_ids import labels_of
from yolojax.metrics.coco import corner_and_size
from yolojax.metrics.matching import best_first
from yolojax.metrics.precision import rows_by_value
from yolojax.objects import Detections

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
        labels, notes = labels_of(everything, rows, dataset, self.path, our_own=self.split is not None)
        return [best_first(Detections(boxes, scores, labels)[own]) for own in rows], notes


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
            each.labels, corner_and_size(each.boxes).tolist(), each.scores.tolist(), strict=True
        )
    ]
    write_whole(path, ("[\n" + ",\n".join(lines) + "\n]\n").encode())
