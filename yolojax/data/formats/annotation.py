"""What a label file says of one image, and how that becomes a `Sample`. Every format's reader yields these."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats import box_checks
from yolojax.data.formats.box_checks import Object
from yolojax.data.formats.catalogue import UNSPLIT, class_name
from yolojax.data.formats.folder import grouped
from yolojax.data.images import ImageFile
from yolojax.data.problems import Report

Record = TypeVar("Record")
# None stands for a row that is no object, such as a point or an ignored region. A fault waits until its image is read.
Rows = Sequence[Object | None] | BadFile

MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


class Annotation(NamedTuple):
    file: str
    rows: Rows
    image: str = ""  # as written
    size: tuple[int, int] = (0, 0)  # the image's height and width, as written
    fractions: bool = False  # coordinates are fractions of the image's size, not pixels
    split: str = UNSPLIT
    embedded: ImageFile | None = None
    id: int | str | None = None  # what results files call the image, if not its name


def rows_of(records: Iterable[Record], parse: Callable[[Record], Object | None], file: str, what: str) -> Rows:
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


def label_of(written: object) -> str:
    """A class's name, or a ValueError fit to show."""
    if isinstance(written, str | int) and (name := class_name(str(written))):
        return name
    raise ValueError("has no class name")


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
    annotation: Annotation,
    name: str,
    picture: ImageFile,
    positions: Mapping[Any, int] | None,
    report: Report,
) -> Sample:
    file, rows = annotation.file, annotation.rows
    if isinstance(rows, BadFile):
        raise rows
    header, found = picture.header(), [row for row in rows if row]
    for _ in range(len(rows) - len(found)):
        report.count("ignored regions, points and lines, which are not objects", file)
    found = box_checks.mended(
        box_checks.scaled(found, header.upright) if annotation.fractions else found, name, file, report
    )
    if annotation.fractions:
        found = box_checks.clipped(found, header.upright, name, file, report)
    else:
        found = box_checks.placed(found, annotation.size, header, name, file, report)
    id_ = box_checks.image_id(name) if annotation.id is None else annotation.id
    return box_checks.sample(name, id_, picture, header.upright, found, positions=positions)
