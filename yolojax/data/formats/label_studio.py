"""Label Studio's own exports, JSON, JSON-MIN and CSV: tasks, with regions in percent of the image's size."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs, urlsplit

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats import csv_labels
from yolojax.data.formats.annotation import MALFORMED, Annotation, cause_of, rows_of, scaled, stated_size
from yolojax.data.formats.folder import Folder, grouped
from yolojax.data.formats.indexes import Index
from yolojax.data.formats.rows import Object, ellipse, label_of, number_of, numbers, polygon, rectangle
from yolojax.data.images import IMAGE_SUFFIXES

Json = dict[str, Any]

MARK = re.compile(rb'"(?:original_width|rectanglelabels|polygonlabels|was_cancelled|file_upload|annotation_id)"\s*:')
CSV_MARK = re.compile(rb"\A[^\n]*\bannotation_id\b[^\n]*\blead_time\b(?s:.*)original_width")

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")


def index(folder: Folder, path: str) -> Index:
    """Tasks that nobody has labelled yet are left out; they are no background."""
    tasks = folder.contents.json(path, files.MAX_INDEX_BYTES) if files.suffix(path) == ".json" else _table(folder, path)
    annotations = {}
    for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], start=1):
        try:
            full = isinstance(task.get("data"), dict)
            image, versions = _image(task["data"] if full else task), _versions(task) if full else _flat_version(task)
            regions = versions[-1] if versions else None
        except MALFORMED as error:
            raise BadFile(path, f"task {number}: {cause_of(error)}") from None
        if regions is not None:
            if len(versions) > 1 or image in annotations:
                folder.report.count("images labelled more than once, of which one version is read", path)
            rows = rows_of(regions, _object, path, f"{files.name(image)}, region")
            annotations[image] = Annotation(path, rows, image, fractions=True)
    return Index(list(annotations.values()))


def _table(folder: Folder, path: str) -> list[Json]:
    """JSON-MIN's tasks, with the lists of regions as text."""
    (_, header), *rows = csv_labels.records(folder.contents.text(path, files.MAX_INDEX_BYTES), path, "annotation_id")
    tasks = []
    for line, cells in rows:
        try:
            values = [json.loads(cell) if cell.startswith("[{") else cell for cell in cells]
        except ValueError, RecursionError:
            raise BadFile(path, "its regions are not valid JSON", line) from None
        tasks.append(dict(zip(header, values, strict=False)))
    return tasks


def _image(data: Json) -> str:
    """The project chooses the key. The value is an address: an upload's, a bucket's or `/data/local-files/?d=…`."""
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str):
            address = urlsplit(value.strip()) if "?" in value else None
            path = parse_qs(address.query).get("d", [address.path])[0] if address else value.strip()
            if files.suffix(path) in IMAGE_SUFFIXES:
                return path.rpartition("://")[2]
    raise ValueError("names no image file")


def _versions(task: Json) -> list[list[Json]]:
    """The regions of each annotation. The last is the one marked as ground truth, or else the newest."""
    kept = [item for item in task.get("annotations") or task.get("completions") or [] if not item.get("was_cancelled")]
    kept.sort(key=lambda item: (bool(item.get("ground_truth")), str(item.get("updated_at"))))
    return [list(_regions(item["result"])) for item in kept]


def _regions(results: list[Json]) -> Iterator[Json]:
    """A shape and its label may be two results with one id. Relations, and choices for the whole image, are none."""
    for parts in grouped(results, lambda result: result.get("id") or id(result)).values():
        region = {key: parts[0].get(key) for key in ("original_width", "original_height")}
        for part in parts:
            region |= part.get("value", {})
        if region.keys() & {"x", "points", "rle"}:
            yield region


def _flat_version(task: Json) -> list[list[Json]]:
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [item for items in lists for item in items if isinstance(item, dict) and item.keys() & {"x", "points"}]
    labelled = [region for region in regions if region.keys() & _LABEL_KEYS]  # a bare shape is listed again, labelled
    return [labelled or regions] if regions or task.get("annotation_id") else []


def _object(region: Json) -> Object | None:
    """In fractions. Angles are those in pixels, so a turned shape needs the image's proportions."""
    if not ("points" in region or "height" in region or "radiusX" in region):
        return None
    names = next(filter(None, map(region.get, _LABEL_KEYS)), [None])
    label = label_of(names[0] if isinstance(names, list) else names)
    angle = number_of(region.get("rotation") or 0)
    if "points" in region:
        points = numbers([value for point in region["points"] for value in point])
        return polygon([value / 100 for value in points], label)
    sizes = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
    x, y, width, height = numbers([region["x"], region["y"], region[sizes[0]], region[sizes[1]]])
    if not angle and "radiusX" not in region:
        return Object((x / 100, y / 100, (x + width) / 100, (y + height) / 100), label)
    rows, columns = stated_size(region.get("original_height"), region.get("original_width")) if angle else (1, 1)
    if not rows or not columns:
        raise ValueError("is turned, so it needs 'original_width' and 'original_height'")
    x, y, width, height = x * columns / 100, y * rows / 100, width * columns / 100, height * rows / 100
    if "radiusX" in region:
        found = ellipse(x, y, width, height, label, angle)
    else:
        found = rectangle((x, y, x + width, y + height), label, angle, pivot=(x, y))
    return scaled([found], (1 / rows, 1 / columns))[0]
