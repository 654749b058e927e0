"""CreateML: a JSON list of images, with boxes by their centres, in pixels."""

import re
from typing import Any

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats.annotation import Annotation, rows_of
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.indexes import Index
from yolojax.data.formats.rows import Object, centred, label_of, numbers

MARK = re.compile(rb'"(?:coordinates"\s*:\s*\{\s*"(?:x|y|width|height)"|annotations?"\s*:\s*\[\s*\])')

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "imageURL")


def index(folder: Folder, path: str) -> Index:
    records = folder.contents.json(path, files.MAX_INDEX_BYTES)
    annotations = []
    for number, record in enumerate(records if isinstance(records, list) else [records], start=1):
        image = next(filter(None, map(record.get, _IMAGE_KEYS)), None) if isinstance(record, dict) else None
        if not isinstance(image, str) or not record.keys() & {"annotations", "annotation"}:
            raise BadFile(path, f"item {number} is not CreateML's, which has an 'image' and its 'annotations'")
        boxes = record.get("annotations") or record.get("annotation") or []
        annotations.append(Annotation(path, rows_of(boxes, _object, path, f"{image}, annotation"), image.strip()))
    return Index(annotations, lists_background=False)


def _object(annotation: dict[str, Any]) -> Object:
    box = annotation["coordinates"]
    values = numbers([box["x"], box["y"], box["width"], box["height"]])
    return Object(centred(*values), label_of(annotation["label"]))
