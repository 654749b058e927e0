"""Pascal VOC: an XML file an image."""

import re
from xml.etree.ElementTree import Element, fromstring

from yolojax.base.errors import BadFile
from yolojax.data.formats import box_checks, sidecars
from yolojax.data.formats.annotation import Annotation
from yolojax.data.formats.catalogue import Catalogue, class_name
from yolojax.data.formats.contents import parsing_xml
from yolojax.data.formats.folder import Folder

MARK = re.compile(rb"<annotation\b")

_CHALLENGE = re.compile(r"The VOC20\d\d Database")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def catalogue(folder: Folder) -> Catalogue:
    paths = folder.having(".xml")
    return sidecars.catalogue(folder, paths, _annotation, lambda path: bool(MARK.search(folder.contents.head(path))))


def _annotation(folder: Folder, path: str) -> Annotation:
    content = folder.contents.whole(path)
    with parsing_xml(content, path):
        root = fromstring(content.strip() or b"<annotation/>")
    if root.tag != "annotation":
        raise BadFile(path, f"is not Pascal VOC XML: it starts with <{root.tag}>, not <annotation>")
    # The challenge counts pixels from 1 and includes both ends. Labelling tools write plain coordinates.
    from_one = bool(_CHALLENGE.match(_text(root.find("source"), "database")))
    found: list[box_checks.Object] = []
    try:
        found.extend(_object(element, from_one) for element in root.findall("object"))
    except ValueError as error:
        raise BadFile(path, f"object {len(found) + 1}: {error}", _line_of_object(content, len(found))) from None
    size = root.find("size")
    return Annotation(
        path, found, _text(root, "filename"), box_checks.stated_size(_text(size, "height"), _text(size, "width"))
    )


def _object(element: Element, from_one: bool) -> box_checks.Object:
    """Only its own box counts, not those of its `<part>`s."""
    name, box = class_name(element.findtext("name", "")), element.find("bndbox")
    if not name or box is None:
        raise ValueError(f"has no <{'bndbox' if name else 'name'}>")
    corners = [box.findtext(tag) for tag in _CORNERS]
    if not all(corners):
        raise ValueError(f"its <bndbox> needs all of {', '.join(_CORNERS)}")
    x1, y1, x2, y2 = box_checks.numbers(corners)
    if from_one:
        x1, x2 = (x1 - 1, x2) if x1 <= x2 else (x1, x2 - 1)
        y1, y2 = (y1 - 1, y2) if y1 <= y2 else (y1, y2 - 1)
    return box_checks.Object((x1, y1, x2, y2), name, box_checks.flag(element.findtext("difficult")))


def _text(element: Element | None, tag: str) -> str:
    return "" if element is None else element.findtext(tag, "").strip()


def _line_of_object(content: bytes, index: int) -> int | None:
    starts = [match.start() for match in re.finditer(rb"<object\b", content)]
    return content.count(b"\n", 0, starts[index]) + 1 if index < len(starts) else None
