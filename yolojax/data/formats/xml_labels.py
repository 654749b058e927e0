"""Pascal VOC, which has an XML file for each image, and CVAT for images, which has one for all."""

import io
import re
from xml.etree.ElementTree import Element, fromstring, iterparse

from yolojax.base import files
from yolojax.base.documents import parsing_xml
from yolojax.base.errors import BadFile
from yolojax.data.formats import sidecars
from yolojax.data.formats.annotation import Annotation, rows_of, stated_size
from yolojax.data.formats.catalogue import Catalogue, class_name, split_mentioned
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.indexes import Index
from yolojax.data.formats.rows import Object, ellipse, flag, label_of, number_of, numbers, polygon, rectangle

VOC_MARK, CVAT_MARK = re.compile(rb"<annotation\b"), re.compile(rb"<annotations\b")

_CHALLENGE = re.compile(r"The VOC20\d\d Database")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")  # CVAT's


def voc_catalogue(folder: Folder) -> Catalogue:
    paths, head = folder.having(".xml"), folder.contents.head
    return sidecars.catalogue(folder, paths, _voc_annotation, lambda path: bool(VOC_MARK.search(head(path))))


def _voc_annotation(folder: Folder, path: str) -> Annotation:
    content = folder.contents.whole(path)
    with parsing_xml(content, path):
        root = fromstring(content.strip() or b"<annotation/>")
    if root.tag != "annotation":
        raise BadFile(path, f"is not Pascal VOC XML: it starts with <{root.tag}>, not <annotation>")
    # The challenge counts pixels from 1 and includes both ends. Labelling tools write plain coordinates.
    from_one = bool(_CHALLENGE.match(_text(root.find("source"), "database")))
    found: list[Object] = []
    try:
        found.extend(_voc_object(element, from_one) for element in root.findall("object"))
    except ValueError as error:
        raise BadFile(path, f"object {len(found) + 1}: {error}", _line_of_object(content, len(found))) from None
    size = root.find("size")
    return Annotation(path, found, _text(root, "filename"), stated_size(_text(size, "height"), _text(size, "width")))


def _voc_object(element: Element, from_one: bool) -> Object:
    """Only its own box counts, not those of its `<part>`s."""
    name, box = class_name(element.findtext("name", "")), element.find("bndbox")
    if not name or box is None:
        raise ValueError(f"has no <{'bndbox' if name else 'name'}>")
    corners = [box.findtext(tag) for tag in _CORNERS]
    if not all(corners):
        raise ValueError(f"its <bndbox> needs all of {', '.join(_CORNERS)}")
    x1, y1, x2, y2 = numbers(corners)
    if from_one:
        x1, x2 = (x1 - 1, x2) if x1 <= x2 else (x1, x2 - 1)
        y1, y2 = (y1 - 1, y2) if y1 <= y2 else (y1, y2 - 1)
    return Object((x1, y1, x2, y2), name, flag(element.findtext("difficult")))


def _text(element: Element | None, tag: str) -> str:
    return "" if element is None else element.findtext(tag, "").strip()


def _line_of_object(content: bytes, index: int) -> int | None:
    starts = [match.start() for match in re.finditer(rb"<object\b", content)]
    return content.count(b"\n", 0, starts[index]) + 1 if index < len(starts) else None


def cvat_index(folder: Folder, path: str) -> Index:
    content = folder.contents.whole(path, files.MAX_INDEX_BYTES)
    annotations, classes = [], []
    with parsing_xml(content, path):
        for _, element in iterparse(io.BytesIO(content.lstrip())):
            if element.tag == "image":
                annotations.append(_cvat_annotation(element, path))
                element.clear()
            elif element.tag == "label" and element.findtext("type") not in _WITHOUT_AREA:
                classes.append(class_name(element.findtext("name", "")))
            elif element.tag == "track" and not annotations:
                raise BadFile(path, "is 'CVAT for video'; export the task as 'CVAT for images', with its images")
    return Index(annotations, list(filter(None, classes)))


def _cvat_annotation(image: Element, path: str) -> Annotation:
    name, subset = image.get("name", "").strip(), image.get("subset", "").strip()
    rows = rows_of([shape for shape in image if shape.tag != "tag"], _cvat_object, path, f"image {name}, shape")
    size = stated_size(image.get("height"), image.get("width"))
    written = f"{subset}/{name}" if subset else name  # a project's export has a folder for each subset
    return Annotation(path, rows, written, size, split=split_mentioned(subset))


def _cvat_object(shape: Element) -> Object | None:
    if shape.tag not in ("box", "polygon", "ellipse", "mask"):
        return None
    found = _figure(shape.tag, shape.attrib)
    if len(shape) and any(child.get("name") == "difficult" and flag(child.text) for child in shape):
        return found._replace(difficult=True)
    return found


def _figure(kind: str, values: dict[str, str]) -> Object:
    label, angle = label_of(values["label"]), number_of(values["rotation"]) if "rotation" in values else 0
    if kind == "box":
        x1, y1, x2, y2 = numbers([values["xtl"], values["ytl"], values["xbr"], values["ybr"]])
        return rectangle((x1, y1, x2, y2), label, angle, pivot=((x1 + x2) / 2, (y1 + y2) / 2))
    if kind == "polygon":
        return polygon(numbers(re.split("[,;]", values["points"])), label)
    if kind == "ellipse":
        x, y, radius_x, radius_y = numbers([values[key] for key in ("cx", "cy", "rx", "ry")])
        return ellipse(x, y, radius_x, radius_y, label, angle)
    x, y, width, height = numbers([values[key] for key in ("left", "top", "width", "height")])
    return Object((x, y, x + width, y + height), label)
