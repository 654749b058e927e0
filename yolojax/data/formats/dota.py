"""DOTA's `labelTxt`: `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, in pixels."""

import re

from yolojax.data.formats import box_checks, tool_shapes
from yolojax.data.formats.catalogue import class_name

HEADER = "(imagesource|gsd|acquisition dates?):"
_NAMED = r"(-?\d[\d.eE+-]*\s+){8}(?=\S*[^\s\d.eE+-])[^\s#].*"
_NUMBERED = r"(?=.*\s[1-9]\d)(-?\d\S*\s+){9}[012]"  # in pixels, which YOLO's rows are not
ROW = re.compile(f"{HEADER}.*|{_NAMED}|{_NUMBERED}")


def row(line: str, number: int) -> box_checks.Object:
    fields = line.split()
    if len(fields) < 9:
        raise ValueError(f"expected DOTA's four corners, a class and a difficult flag; found {len(fields)} values")
    flagged = len(fields) > 9 and fields[-1][0].isdecimal()
    name = class_name(" ".join(fields[8:-1] if flagged else fields[8:]))
    return tool_shapes.polygon(box_checks.numbers(fields[:8]), name, flagged and box_checks.flag(fields[-1]), number)
