"""VisDrone: `left,top,width,height,score,category,truncation,occlusion`, in pixels."""

import re

from yolojax.data.formats import box_checks

ROW = re.compile(r'("?-?\d[\d.eE+-]*"? *[,;\t] *){7}"?-?\d[\d.eE+]*"?[,; ]*')
CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")

_IGNORED_REGION, _OTHERS = 0, 11
_SEPARATORS = str.maketrans(";\t", ",,", '"')


def row(line: str, number: int) -> box_checks.Object | None:
    """A score of 0 marks a box that the benchmark ignores."""
    fields = line.translate(_SEPARATORS).rstrip(", ").split(",")
    if not 6 <= len(fields) <= 8:
        raise ValueError(f"expected VisDrone's 8 values, with commas between; found {len(fields)}")
    x, y, width, height, score, category = box_checks.numbers(fields[:6])
    if not category.is_integer() or not _IGNORED_REGION <= category <= _OTHERS:
        raise ValueError(f"category {category:g} is not one of VisDrone's, which are 0 to {_OTHERS}")
    if not score or category in (_IGNORED_REGION, _OTHERS):
        return None
    return box_checks.Object((x, y, x + width, y + height), CLASSES[int(category) - 1], False, False, None, number)
