"""From boxes as a label file gives them to a `Sample`: the checks that every format shares."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.dataset import Picture, Sample
from yolojax.data.headers import Header
from yolojax.data.problems import Report

Corners = tuple[float, float, float, float]
Outline = tuple[float, ...]  # x1, y1, x2, y2, x3, …

_ROUNDING = 0.1  # pixels of overhang that come from writing few decimals, and are not worth a word


class Object(NamedTuple):
    box: Corners  # x1, y1, x2, y2
    label: int | str  # as the file calls the class
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    line: int | None = None
    outlines: tuple[Outline, ...] = ()  # its polygons, or a turned box's corners; never clipped


def numbers(values: Sequence[Any]) -> list[float]:
    """Finite numbers, or a ValueError fit to show."""
    try:
        if math.isfinite(sum(result := list(map(float, values)))):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    if len(values) == 1:
        raise ValueError(f"{values[0]!r:.40} is not a number")
    return [number(value) for value in values]  # finds the culprit


def number(value: object) -> float:
    return numbers([value])[0]


def flag(value: object) -> bool:
    """A yes or no as tools write it, or a ValueError fit to show."""
    text = str(value).strip().lower()
    if text in ("0", "false", "no", "none", "unspecified", ""):
        return False
    return text in ("true", "yes") or number(value) != 0


def stated_size(height: object, width: object) -> tuple[int, int]:
    """An image's size as a label file gives it. Zero, as some tools write, stands for unknown."""
    try:
        rows, columns = numbers([height, width])
        return round(rows), round(columns)
    except ValueError:
        return 0, 0


def image_id(name: str) -> int | str:
    """What COCO results call an image that has no id: its bare name, as a number if it is one."""
    stem = files.stem(name)
    return int(stem) if stem.isdecimal() else stem


def sample(
    name: str,
    id_: int | str,
    picture: Picture,
    size: tuple[int, int],
    objects: Sequence[Object],
    dtype: type = np.float32,
    positions: Mapping[Any, int] | None = None,
) -> Sample:
    """`positions` gives each label's place among the classes, unless the labels are those places."""
    boxes, labels, difficult, crowd, areas, _, _ = zip(*objects, strict=True) if objects else ((),) * 7
    own_areas = [(x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in boxes]
    return Sample(
        name,
        id_,
        picture,
        *size,
        boxes=np.array(boxes, dtype) if boxes else np.zeros((0, 4), dtype),
        labels=np.array([positions[label] for label in labels] if positions else labels, np.int32),
        difficult=np.array(difficult, bool),
        crowd=np.array(crowd, bool),
        areas=np.array([own if given is None else given for given, own in zip(areas, own_areas, strict=True)], float),
    )


def whole_image(size: tuple[int, int], label: int) -> list[Object]:
    return [Object((0, 0, size[1], size[0]), label)]


def clipped(objects: Sequence[Object], size: tuple[int, int], name: str, file: str, report: Report) -> list[Object]:
    """The objects of image `name`, labelled in `file`, cut to the image. Those left without area go."""
    height, width = size
    kept = []
    for item in objects:
        x1, y1, x2, y2 = item.box
        if x1 >= 0 and y1 >= 0 and x1 + 1e-3 < x2 <= width and y1 + 1e-3 < y2 <= height:
            kept.append(item)
            continue
        box = left, top, right, bottom = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        which = f"box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) of {name} ({width}×{height})"
        if min(right - left, bottom - top) <= 1e-3:  # less would vanish in float32
            report.warn("boxes without area, skipped", file, f"{which} has no area in the image", item.line)
            continue
        if max(-x1, -y1, x2 - width, y2 - height) > _ROUNDING:
            report.warn("overhanging boxes, clipped", file, f"{which} overhangs the image", item.line)
        kept.append(item._replace(box=box))
    return kept


def mended(objects: Sequence[Object], name: str, file: str, report: Report) -> list[Object]:
    """With each box's corners in order, and no object twice."""
    ordered = list(objects)
    for index, item in enumerate(objects):
        x1, y1, x2, y2 = item.box
        if x1 > x2 or y1 > y2:
            cause = f"box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) of {name} has swapped corners, or a negative size"
            report.warn("boxes with swapped corners, put right", file, cause, item.line)
            report.revise("swapped corners")
            ordered[index] = item._replace(box=_in_order(*item.box), area=item.area and abs(item.area))
    return _without_repeats(ordered, name, file, report)


def _in_order(x1: float, y1: float, x2: float, y2: float) -> Corners:
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _without_repeats(objects: list[Object], name: str, file: str, report: Report) -> list[Object]:
    if len({item.box for item in objects}) == len(objects):
        return objects
    firsts: dict[Object, Object] = {}
    for item in objects:
        if (row := item._replace(line=None)) in firsts:
            report.warn("repeated boxes, dropped", file, f"repeats a box of {name}", item.line)
            report.revise("repeated rows")
        firsts.setdefault(row, item)
    return list(firsts.values())


def scaled(objects: Sequence[Object], size: tuple[float, float]) -> list[Object]:
    """From fractions of an image's size to pixels."""
    height, width = size
    return [
        Object(
            (x1 * width, y1 * height, x2 * width, y2 * height),
            *(label, difficult, crowd, area, line),
            outlines and _moved(outlines, lambda x, y: (x * width, y * height)),
        )
        for (x1, y1, x2, y2), label, difficult, crowd, area, line, outlines in objects
    ]


def placed(
    objects: Sequence[Object], stated: tuple[int, int], header: Header, name: str, file: str, report: Report
) -> list[Object]:
    """Boxes in pixels, drawn on an image whose size `file` gives as `stated`, moved onto the upright image."""
    if _look_like_fractions(objects):
        raise BadFile(file, f"the boxes of {name} are fractions, where pixels belong", objects[0].line)
    if objects and all(stated) and stated != header.upright:
        if stated != header.stored:
            sizes = f"{stated[1]}×{stated[0]}, but it is {header.upright[1]}×{header.upright[0]}"
            raise BadFile(file, f"gives the size of {name} as {sizes}; was it resized or turned after labelling?")
        # Some tools show the image upright and still write its stored size. Then the boxes may give them away.
        if _fit(objects, header.stored) or not _fit(objects, header.upright):
            report.warn("images labelled on their side", file, f"{name} was labelled unturned; its boxes turn with it")
            objects = [_turned(item, header) for item in objects]
    return clipped(objects, header.upright, name, file, report)


def _look_like_fractions(objects: Sequence[Object]) -> bool:
    return all(max(item.box) < 1.5 for item in objects) and any(value % 1 for item in objects for value in item.box)


def _fit(objects: Sequence[Object], size: tuple[int, int]) -> bool:
    return all(item.box[2] <= size[1] + 1 and item.box[3] <= size[0] + 1 for item in objects)


def _turned(item: Object, header: Header) -> Object:
    (height, width), turn = header.upright, header.turn

    def move(x: float, y: float) -> tuple[float, float]:
        x, y = (y, x) if turn.transpose else (x, y)
        return width - x if turn.flip_x else x, height - y if turn.flip_y else y

    box = _in_order(*move(*item.box[:2]), *move(*item.box[2:]))
    return item._replace(box=box, outlines=_moved(item.outlines, move))


def _moved(outlines: Sequence[Outline], move: Callable[[float, float], tuple[float, float]]) -> tuple[Outline, ...]:
    return tuple(tuple(chain.from_iterable(map(move, points[0::2], points[1::2]))) for points in outlines)
