"""COCO results files: a list of `image_id`, `category_id`, `bbox` (x, y, width, height) and `score`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from etils import epath
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from yolojax.data.dataset import Dataset
from yolojax.detections import Detections
from yolojax.errors import UserError
from yolojax.metrics.coco import corner_and_size
from yolojax.metrics.matching import best_first, select
from yolojax.metrics.precision import rows_by_value

Length = Annotated[FiniteFloat, Field(ge=0)]


@dataclass(slots=True)
class Entry:
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, Length, Length]
    score: FiniteFloat


def read_results(path: epath.PathLike, dataset: Dataset) -> list[Detections]:
    """The detections of each sample. The list may also be the `annotations` of a whole COCO file."""
    index_of = {str(sample.id): index for index, sample in enumerate(dataset.samples)}  # some tools quote numbers
    label_of = {category: label for label, category in enumerate(dataset.category_ids)}
    entries = _entries(epath.Path(path))
    for number, entry in enumerate(entries, start=1):
        if str(entry.image_id) not in index_of:
            raise UserError(f"{path}: entry {number}: this split has no image with the id {entry.image_id!r}")
        if entry.category_id not in label_of:
            raise UserError(f"{path}: entry {number}: the data set has no category with the id {entry.category_id}")

    boxes = np.array([entry.bbox for entry in entries]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    scores = np.array([entry.score for entry in entries])
    everything = Detections(boxes, scores, np.array([label_of[entry.category_id] for entry in entries], np.int32))
    images = np.array([index_of[str(entry.image_id)] for entry in entries], int)
    return [best_first(select(everything, rows)) for rows in rows_by_value(images, len(dataset))]


def write_results(path: epath.PathLike, dataset: Dataset, found: Sequence[Detections]) -> None:
    """One detection a line. Scores keep all their digits, since ties would change the ranking."""
    lines = [
        json.dumps({"image_id": sample.id, "category_id": dataset.category_ids[label], "bbox": box, "score": score})
        for sample, each in zip(dataset.samples, found, strict=True)
        for label, box, score in zip(
            each.labels, corner_and_size(each.boxes).tolist(), each.scores.tolist(), strict=True
        )
    ]
    epath.Path(path).write_text("[\n" + ",\n".join(lines) + "\n]\n")


def _entries(path: epath.Path) -> list[Entry]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot be read as JSON: {error}") from error
    entries = content.get("annotations") if isinstance(content, dict) else content
    if not isinstance(entries, list):
        raise UserError(f"{path}: expected a list of detections, or an object with such a list as its 'annotations'")
    try:
        return TypeAdapter(Annotated[list[Entry], Field(fail_fast=True)]).validate_python(entries)
    except ValidationError as error:
        problem = error.errors()[0]
        index, *keys = problem["loc"]
        where = ": ".join(map(str, [path, f"entry {int(index) + 1}", *keys[:1]]))
        raise UserError(f"{where}: {problem['msg']}, in {entries[int(index)]!r:.200}") from error
