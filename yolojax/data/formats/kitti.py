"""KITTI: `class truncated occluded alpha left top right bottom`, then seven values in 3D, and perhaps a score."""

import re

from yolojax.data.formats import box_checks
from yolojax.data.formats.catalogue import class_name

_NAMED = r"(?=\S*[^\s\d.,eE+-])\S+(?<!:)(\s+[^\s\d-]\S*)*(\s+-?\d\S*){14,15}"
_NUMBERED = r"\d+(\s+-?\d\S*){5}(\s+[1-9]\d\S*){2}(\s+-?\d\S*){7,8}"  # in pixels, which YOLO's polygons are not
ROW = re.compile(f"{_NAMED}|{_NUMBERED}")


def row(line: str, number: int) -> box_checks.Object | None:
    fields = line.split()
    words = 1
    while words < len(fields) and fields[words][0] not in "-.0123456789" and len(fields) - words > 14:
        words += 1
    if len(fields) - words not in (14, 15):
        raise ValueError(f"expected KITTI's 15 values, of which the 5th to 8th are the box; found {len(fields)}")
    name = class_name(" ".join(fields[:words]))
    x1, y1, x2, y2 = box_checks.numbers(fields[words + 3 : words + 7])
    return None if name.lower() == "dontcare" else box_checks.Object((x1, y1, x2, y2), name, False, False, None, number)
