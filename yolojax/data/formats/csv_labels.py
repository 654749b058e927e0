"""CSV with a row a box: Roboflow's and the TensorFlow tutorials' in pixels, and Open Images' in fractions."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats.annotation import Annotation, stated_size
from yolojax.data.formats.catalogue import class_name, split_named
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.indexes import Index
from yolojax.data.formats.rows import Object, flag, label_of, numbers

SUFFIXES = (".csv", ".tsv")

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OF_THE_IMAGE = ("height", "width", "split")
_SPELLINGS = {
    "filename": ("filename", "file", "imagepath", "imagename", "image", "path", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "name"),
    **dict(zip(_CORNERS, zip(_CORNERS, ("x1", "y1", "x2", "y2"), strict=True), strict=True)),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "difficult": ("difficult",),
    "crowd": ("isgroupof", "iscrowd"),
    "split": ("split", "subset"),
}
_DESCRIPTIONS = re.compile("class(es$|.?descriptions)")
_X_MIN = r"(?i)\b(?:x[ _-]?(?:min|max)|x[12])\b"  # a header has one of these, whichever other it lacks


def is_table(first_lines: Sequence[str]) -> bool:
    return any(len(_columns(re.split("[,;\t]", line)).keys() & _CORNERS) > 2 for line in first_lines)


def records(text: str, path: str, in_header: str = "") -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with its line, from the first that has the pattern `in_header`."""
    lines = map(itemgetter(0), re.finditer(r"[^\r\n]*(?:\r\n?|\n|\Z)", text))
    skipped, header = next(((n, line) for n, line in enumerate(lines) if re.search(in_header, line)), (0, ""))
    reader = csv.reader(
        itertools.chain([header], lines), delimiter=max(",;\t", key=header.count), skipinitialspace=True
    )
    try:
        yield from ((skipped + reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise BadFile(path, f"is not valid CSV: {error}", skipped + reader.line_num) from None


def index(folder: Folder, path: str) -> Index:
    rows = records(folder.contents.text(path, files.MAX_INDEX_BYTES), path, _X_MIN)
    line, header = next(rows, (1, []))
    columns = _columns(header)
    if lacking := [name for name in ("filename", "class", *_CORNERS) if name not in columns]:
        raise BadFile(path, f"its header has no column '{lacking[0]}'", line)
    open_images = {"imageid", "labelname"} <= set(map(_plain, header))
    descriptions = _descriptions(folder) if open_images else {}
    parse = _parser(columns, descriptions)
    annotations: dict[str, Annotation] = {}
    absent: dict[str, None] = {}
    for line, cells in rows:
        if len(cells) < len(header):
            if not re.search(r"\w", "".join(cells)):  # a rule, or the end of a code fence
                continue
            cells += [""] * (len(header) - len(cells))
        name = cells[columns["filename"]].strip()
        if open_images and name and name not in annotations and (name in absent or not folder.namesakes.of(name)):
            absent[name] = None  # few people download all of Open Images
        elif cells != header:  # as in files that were joined
            if not name:
                raise BadFile(path, "names no image", line)
            if (annotation := annotations.get(name)) is None:
                height, width, split = (cells[columns[key]] if key in columns else "" for key in _OF_THE_IMAGE)
                size = stated_size(height, width)
                annotation = annotations[name] = Annotation(path, [], name, size, open_images, split_named(split))
            try:
                if isinstance(annotation.rows, list) and (found := parse(cells, line)):
                    annotation.rows.append(found)
            except ValueError as error:
                annotations[name] = annotation._replace(rows=BadFile(path, str(error), line))
    if open_images and not descriptions:
        folder.report.note(f"no class-descriptions.csv is near {path}, so its classes keep their codes as names")
    return Index(list(annotations.values()), lists_background=False, absent=list(absent))


def _parser(columns: dict[str, int], descriptions: dict[str, str]) -> Callable[[list[str], int], Object | None]:
    class_and_corners = itemgetter(*(columns[name] for name in ("class", *_CORNERS)))

    def parse(cells: list[str], line: int) -> Object | None:
        label, *corners = class_and_corners(cells)
        try:
            x1, y1, x2, y2 = numbers(corners)
        except ValueError:
            if not "".join([label, *corners]).strip():  # how an image without objects is listed
                return None
            x1, y1, x2, y2 = numbers([_with_decimal_point(value) for value in corners])
        label = label_of(label)
        difficult = "difficult" in columns and flag(cells[columns["difficult"]])
        crowd = "crowd" in columns and (cell := cells[columns["crowd"]]).strip() != "-1" and flag(cell)
        return Object((x1, y1, x2, y2), descriptions.get(label, label), difficult, crowd, None, line)

    return parse


def _with_decimal_point(value: str) -> str:
    """As spreadsheets write numbers in much of the world."""
    if re.fullmatch(r"\s*[1-9],\d{3}\s*", value):
        raise ValueError(f"the comma in '{value}' may mark decimals or thousands; write decimals with a point")
    return value.replace(",", ".") if re.fullmatch(r"\s*-?\d+,\d+([eE][-+]?\d+)?\s*", value) else value


def _columns(header: Sequence[str]) -> dict[str, int]:
    places = {_plain(cell): place for place, cell in enumerate(header)}
    found = {name: [places[word] for word in words if word in places] for name, words in _SPELLINGS.items()}
    return {name: own[0] for name, own in found.items() if own}


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _descriptions(folder: Folder) -> dict[str, str]:
    """Open Images' names for its class codes, such as /m/01yrx."""
    paths = [path for path in folder.having(*SUFFIXES) if _DESCRIPTIONS.search(files.stem(path).lower())]
    rows = [cells for path in paths for _, cells in records(folder.contents.text(path), path) if len(cells) > 1]
    pairs = [sorted(cells[:2], key=lambda cell: not cell.strip().startswith("/")) for cells in rows]
    return {code.strip(): class_name(name) for code, name in pairs if name.strip()}
