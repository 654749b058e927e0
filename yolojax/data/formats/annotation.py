"""What a label file says of one image, and the checks by which that becomes a `Sample`, whatever the format."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.dataset import Picture, Sample
from yolojax.data.formats.catalogue import UNSPLIT
from yolojax.data.formats.folder import grouped
from yolojax.data.formats.rows import Object, Outline, bounds, numbers
from yolojax.data.headers import Header
from yolojax.data.images import ImageFile
from yolojax.data.problems import Report

# None stands for a row that is no object, such as a point or an ignored region. A fault waits until its image is read.
Rows = Sequence[Object | None] | BadFile

MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError)

_ROUNDING = 0.1  # pixels of overhang that come from writing few decimals, and are not worth a word


class Annotation(NamedTuple):
    file: str
    rows: Rows
    image: str = ""  # as written
    size: tuple[int, int] = (0, 0)  # the image's height and width, as written
    fractions: bool = False  # coordinates are fractions of the image's size, not pixels
    split: str = UNSPLIT
    embedded: ImageFile | None = None
    id: int | str | None = None  # what results files call the image, if not its name


def rows_of[Record](records: Iterable[Record], parse: Callable[[Record], Object | None], file: str, what: str) -> Rows:
    """A fault is placed as in "shape 3", if `what` is "shape"."""
    rows: list[Object | None] = []
    try:
        rows.extend(map(parse, records))
    except MALFORMED as error:
        return BadFile(file, f"{what} {len(rows) + 1}: {cause_of(error)}")
    return rows


def rows_of_lines(lines: Iterable[tuple[int, str]], parse: Callable[[str, int], Object | None], file: str) -> Rows:
    rows = []
    for number, line in lines:
        try:
            rows.append(parse(line, number))
        except ValueError as error:
            return BadFile(file, str(error), number)
    return rows


def cause_of(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"has no {error}"
    return str(error) if isinstance(error, ValueError) else f"has a value of the wrong kind ({error})"


def stated_size(height: object, width: object) -> tuple[int, int]:
    """An image's size as a label file gives it. Zero, as some tools write, stands for unknown."""
    try:
        rows, columns = numbers([height, width])
        return round(rows), round(columns)
    except ValueError:
        return 0, 0


def classes_of(annotations: Iterable[Annotation], report: Report, declared: Sequence[str] = ()) -> dict[str, int]:
    """Each class's position: first those that the data declares, then the others in its rows, sorted."""
    all_rows = (annotation.rows for annotation in annotations if not isinstance(annotation.rows, BadFile))
    used = {str(row.label) for rows in all_rows for row in rows if row}
    names = dict.fromkeys([*declared, *sorted(used)])
    for word, alike in grouped(names, _letters).items():
        if len(word) > 1 and len(alike) > 1:
            report.note(f"'{alike[0]}' and '{alike[1]}' differ only in case or punctuation, but are two classes")
    return {name: position for position, name in enumerate(names)}


def _letters(name: str) -> str:
    return re.sub(r"[ ._-]", "", unicodedata.normalize("NFKC", name).casefold())


def sample_of(
    annotation: Annotation, name: str, picture: ImageFile, positions: Mapping[Any, int] | None, report: Report
) -> Sample:
    """Checks and mends the boxes, and places them on the upright image."""
    file, rows = annotation.file, annotation.rows
    if isinstance(rows, BadFile):
        raise rows
    header, found = picture.header(), [row for row in rows if row]
    for _ in range(len(rows) - len(found)):
        report.count("ignored regions, points and lines, which are not objects", file)
    if annotation.fractions:
        found = scaled(found, header.upright)
    found = _without_repeats(_with_corners_in_order(found, name, file, report), name, file, report)
    if not annotation.fractions:
        found = _placed(found, annotation.size, header, name, file, report)
    found = clipped(found, header.upright, name, file, report)
    id_ = image_id(name) if annotation.id is None else annotation.id
    return unchecked_sample(name, id_, picture, header.upright, found, positions=positions)


def image_id(name: str) -> int | str:
    """What COCO results call an image that has no id: its bare name, as a number if it is one."""
    stem = files.stem(name)
    return int(stem) if stem.isdecimal() else stem


def unchecked_sample(
    name: str,
    id_: int | str,
    picture: Picture,
    size: tuple[int, int],
    objects: Sequence[Object],
    dtype: type = np.float32,
    positions: Mapping[Any, int] | None = None,
) -> Sample:
    """`positions` gives each label's place among the classes, unless the labels are those places."""
    boxes, labels, difficult, crowd, *_ = zip(*objects, strict=True) if objects else ((),) * 7
    areas = [(x2 - x1) * (y2 - y1) if area is None else area for (x1, y1, x2, y2), _, _, _, area, _, _ in objects]
    return Sample(
        name,
        id_,
        picture,
        *size,
        boxes=np.array(boxes, dtype) if boxes else np.zeros((0, 4), dtype),
        labels=np.array([positions[label] for label in labels] if positions else labels, np.int32),
        difficult=np.array(difficult, bool),
        crowd=np.array(crowd, bool),
        areas=np.array(areas, float),
    )


def covering(size: tuple[int, int], label: int) -> list[Object]:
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


def _with_corners_in_order(objects: Sequence[Object], name: str, file: str, report: Report) -> list[Object]:
    ordered = list(objects)
    for index, item in enumerate(objects):
        x1, y1, x2, y2 = item.box
        if x1 > x2 or y1 > y2:
            cause = f"box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) of {name} has swapped corners, or a negative size"
            report.warn("boxes with swapped corners, put right", file, cause, item.line)
            report.revise("swapped corners")
            ordered[index] = item._replace(box=bounds(item.box), area=item.area and abs(item.area))
    return ordered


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


def _placed(
    objects: list[Object], stated: tuple[int, int], header: Header, name: str, file: str, report: Report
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
    return objects


def _look_like_fractions(objects: Sequence[Object]) -> bool:
    return all(max(item.box) < 1.5 for item in objects) and any(value % 1 for item in objects for value in item.box)


def _fit(objects: Sequence[Object], size: tuple[int, int]) -> bool:
    return all(item.box[2] <= size[1] + 1 and item.box[3] <= size[0] + 1 for item in objects)


def _turned(item: Object, header: Header) -> Object:
    (height, width), turn = header.upright, header.turn

    def move(x: float, y: float) -> tuple[float, float]:
        x, y = (y, x) if turn.transpose else (x, y)
        return width - x if turn.flip_x else x, height - y if turn.flip_y else y

    box = bounds(move(*item.box[:2]) + move(*item.box[2:]))
    return item._replace(box=box, outlines=_moved(item.outlines, move))


def _moved(outlines: Sequence[Outline], move: Callable[[float, float], tuple[float, float]]) -> tuple[Outline, ...]:
    return tuple(tuple(chain.from_iterable(map(move, points[0::2], points[1::2], strict=False))) for points in outlines)
