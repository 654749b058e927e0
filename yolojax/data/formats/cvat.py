"""CVAT for images: one XML file for all images."""

import io
import re
from xml.etree.ElementTree import Element, iterparse

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats import box_checks, tool_shapes
from yolojax.data.formats.annotation import Annotation, label_of, rows_of
from yolojax.data.formats.box_checks import Object
from yolojax.data.formats.catalogue import class_name
from yolojax.data.formats.contents import parsing_xml
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.indexes import Index
from yolojax.data.formats.split_names import split_mentioned

MARK = re.compile(rb"<annotations\b")

_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")


def index(folder: Folder, path: str) -> Index:
    content = folder.contents.whole(path, files.MAX_INDEX_BYTES)
    annotations, classes = [], []
    with parsing_xml(content, path):
        for _, element in iterparse(io.BytesIO(content.lstrip())):
            if element.tag == "image":
                annotations.append(_annotation(element, path))
                element.clear()
            elif element.tag == "label" and element.findtext("type") not in _WITHOUT_AREA:
                classes.append(class_name(element.findtext("name", "")))
            elif element.tag == "track" and not annotations:
                raise BadFile(path, "is 'CVAT for video'; export the task as 'CVAT for images', with its images")
    return Index(annotations, list(filter(None, classes)))


def _annotation(image: Element, path: str) -> Annotation:
    name, subset = image.get("name", "").strip(), image.get("subset", "").strip()
    rows = rows_of([shape for shape in image if shape.tag != "tag"], _object, path, f"image {name}, shape")
    size = box_checks.stated_size(image.get("height"), image.get("width"))
    written = f"{subset}/{name}" if subset else name  # a project's export has a folder for each subset
    return Annotation(path, rows, written, size, split=split_mentioned(subset))


def _object(shape: Element) -> Object | None:
    if shape.tag not in ("box", "polygon", "ellipse", "mask"):
        return None
    found = _figure(shape.tag, shape.attrib)
    if len(shape) and any(child.get("name") == "difficult" and box_checks.flag(child.text) for child in shape):
        return found._replace(difficult=True)
    return found


def _figure(kind: str, values: dict[str, str]) -> Object:
    label, angle = label_of(values["label"]), box_checks.number(values["rotation"]) if "rotation" in values else 0
    if kind == "box":
        x1, y1, x2, y2 = box_checks.numbers([values["xtl"], values["ytl"], values["xbr"], values["ybr"]])
        return tool_shapes.rectangle((x1, y1, x2, y2), label, angle, pivot=((x1 + x2) / 2, (y1 + y2) / 2))
    if kind == "polygon":
        return tool_shapes.polygon(box_checks.numbers(re.split("[,;]", values["points"])), label)
    if kind == "ellipse":
        x, y, radius_x, radius_y = box_checks.numbers([values[key] for key in ("cx", "cy", "rx", "ry")])
        return tool_shapes.ellipse(x, y, radius_x, radius_y, label, angle)
    x, y, width, height = box_checks.numbers([values[key] for key in ("left", "top", "width", "height")])
    return Object((x, y, x + width, y + height), label)
