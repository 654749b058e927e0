"""YOLO, KITTI, VisDrone and DOTA: a text file for each image. They share their layouts, and differ in their rows."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats import sidecars
from yolojax.data.formats.annotation import Annotation, rows_of_lines
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, broken, class_name, distinct, is_bare_split, split_named
from yolojax.data.formats.folder import LABEL_FOLDERS, Folder, grouped
from yolojax.data.formats.rows import Object, centred, flag, numbers, polygon
from yolojax.data.formats.sidecars import Member
from yolojax.data.images import IMAGE_SUFFIXES

YOLO = "YOLO text"

_TRIES = 10  # files of a folder that may be something else, before the folder is taken for something else
_DOTA_HEADER = "(imagesource|gsd|acquisition dates?):"
_NO_ROW = re.compile(rf"{_DOTA_HEADER}|\W*$", re.IGNORECASE)  # a spreadsheet leaves rows of bare commas
# The stricter first. A class may be named or numbered; then it takes pixels to tell the row from one of YOLO's.
_ROWS = {
    "DOTA": re.compile(
        rf"{_DOTA_HEADER}.*"
        r"|(-?\d[\d.eE+-]*\s+){8}(?=\S*[^\s\d.eE+-])[^\s#].*"  # named
        r"|(?=.*\s[1-9]\d)(-?\d\S*\s+){9}[012]"  # numbered
    ),
    "KITTI": re.compile(
        r"(?=\S*[^\s\d.,eE+-])\S+(?<!:)(\s+[^\s\d-]\S*)*(\s+-?\d\S*){14,15}"  # named
        r"|\d+(\s+-?\d\S*){5}(\s+[1-9]\d\S*){2}(\s+-?\d\S*){7,8}"  # numbered
    ),
    "VisDrone": re.compile(r'("?-?\d[\d.eE+-]*"? *[,;\t] *){7}"?-?\d[\d.eE+]*"?[,; ]*'),
    YOLO: re.compile(r"\d+(\.0*)?(\s+-?[01]?(\.\d+|(?<=\d)\.?)([eE][-+]?\d+)?){4}(\s+-?[\d.][\d.eE+-]*)*\s*(#.*)?"),
}
_VISDRONE = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_IGNORED_REGION, _OTHERS = 0, 11  # VisDrone's categories before and after those classes
_SEPARATORS = str.maketrans(";\t", ",,", '"')

_EVIDENCE_FILES = 200
_OVERHANG = 0.02  # of the image, beyond which numbers do not look like a detector's box
_TRIANGLE, _TRACKED, _EITHER = "a triangle", "a box with a score and a track id", "either"


class TextLabels:
    """A folder's text files, with each subfolder's dialect as far as its first files show."""

    def __init__(self, folder: Folder) -> None:
        lists = {*class_lists(folder), *sidecars.image_sets(folder)}
        self.folder = folder
        self.homes = grouped((path for path in folder.having(".txt") if path not in lists), files.parent)
        self.dialect_of = folder.read_all(lambda home: _dialect(folder, self.homes[home]), list(self.homes))
        self.dialects = [name for name in (YOLO, "KITTI", "VisDrone", "DOTA") if name in self.dialect_of.values()]

    def catalogue(
        self,
        names: Mapping[int, str],
        dialect: str | None = None,
        members: list[Member] | None = None,
        lists: Mapping[str, str] | None = None,
        key_points: bool = False,
    ) -> Catalogue:
        """The splits are `members`, or else come from the `lists` of images, by path, and from the folders."""
        folder, names = self.folder, distinct(names)
        dialect = dialect or next(iter(self.dialects), YOLO)
        homes = [home for home, own in self.dialect_of.items() if own in (dialect, None)]
        paths = sorted(path for home in homes for path in self.homes[home])

        def is_label_file(path: str) -> bool:
            if lists and path in lists:
                return False
            if dialect == YOLO and LABEL_FOLDERS & set(folder.name_of(path).lower().split("/")):
                return True
            lines = folder.contents.first_lines(path) if self.dialect_of[files.parent(path)] else [""]
            return not lines or _dialect_of_rows(lines) == dialect

        if dialect != YOLO:
            declared = _VISDRONE if dialect == "VisDrone" else list(names.values())
            if members is None and lists:
                members = _by_layout(folder, folder.images, lists)
            # These write a file for every image, so a folder without any, such as KITTI's `testing`, is not labelled.
            parse = _parser(dialect, declared)
            return sidecars.catalogue(folder, paths, parse, is_label_file, declared, members, background_folders=False)
        pairing = sidecars.Pairing(folder, paths)
        label_files, orphans = pairing.label_files(), list(filter(is_label_file, pairing.unpaired()))
        if members is None:
            members = _by_layout(folder, folder.members(label_files), lists or {})
        reader = _YoloReader(folder, [path for path, images in pairing.images.items() if images], names, key_points)
        positions = {id_: position for position, id_ in enumerate(names)}
        splits = sidecars.splits(folder, members, label_files, orphans, reader.annotation, positions)
        return Catalogue(tuple(names.values()), tuple(names), splits)


def _dialect(folder: Folder, paths: Sequence[str]) -> str | None:
    if len(paths) > _TRIES and not any(folder.namesakes.of(files.stem(path)) for path in paths[:2]):
        paths = sorted(paths, key=lambda path: not folder.namesakes.of(files.stem(path)))
    filled = filter(None, map(folder.contents.first_lines, paths))
    return next(filter(None, map(_dialect_of_rows, itertools.islice(filled, _TRIES))), None)


def _dialect_of_rows(lines: Sequence[str]) -> str | None:
    return next((name for line in lines for name, row in _ROWS.items() if row.fullmatch(line)), None)


def image_lists(folder: Folder) -> dict[str, str]:
    """The split of each list such as `train.txt`, which may as well hold the labels of `train.jpg`."""
    named = [path for path in folder.having(".txt") if is_bare_split(files.stem(path))]
    return {path: split_named(files.stem(path)) for path in named if _lists_images(folder, path)}


def _lists_images(folder: Folder, path: str) -> bool:
    return any(files.suffix(line) in IMAGE_SUFFIXES for _, line in folder.contents.lines(path, files.MAX_INDEX_BYTES))


def listed_images(path: str, split: str, folder: Folder) -> Iterator[Member]:
    for number, line in folder.contents.lines(path, files.MAX_INDEX_BYTES):
        image = folder.find(line, files.parent(path), split)
        yield split, image or broken(line, BadFile(path, f"lists '{line}', which is not there", number))


def _by_layout(folder: Folder, images: Sequence[str], lists: Mapping[str, str]) -> list[Member]:
    members = [member for path, split in lists.items() for member in listed_images(path, split, folder)]
    in_a_list, list_splits = {image for _, image in members}, {split for split, _ in members}
    rest = [(folder.assign_split(image), image) for image in images if image not in in_a_list]
    return members + [(UNSPLIT if split in list_splits else split, image) for split, image in rest]


def class_lists(folder: Folder) -> list[str]:
    named = [path for path in folder.having(".txt") if files.name(path).lower() == "classes.txt"]
    return named + folder.having(".names", ".labels")


def listed_names(folder: Folder, paths: Sequence[str]) -> dict[int, str]:
    """LabelImg leaves a list in each folder and appends to it, so one may be the start of another."""
    lists = {path: [line for _, line in folder.contents.lines(path)] for path in paths}
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if not names or names != lists[longest][: len(names)]:
            raise BadFile(path, f"lists other classes than {longest}" if names else "lists no classes")
    return dict(enumerate(lists[longest]))


class _YoloReader:
    """`class x y width height` round the centre, or `class x1 y1 x2 y2 x3 y3 …`, in fractions of the image.

    Reads the label files at `paths`. With `key_points`, whatever follows a box is passed over.
    """

    def __init__(self, folder: Folder, paths: Sequence[str], ids: Collection[int], key_points: bool) -> None:
        self.folder, self.paths, self.ids, self.key_points = folder, paths, ids, key_points

    def annotation(self, path: str) -> Annotation:
        lines = [(number, line) for number, line in self.folder.contents.lines(path) if line[0] != "#"]
        return Annotation(path, rows_of_lines(lines, functools.partial(self._row, path), path), fractions=True)

    def _row(self, path: str, line: str, number: int) -> Object:
        fields = line.partition("#")[0].split()
        if self.key_points:
            fields = fields[:5]
        elif len(fields) == 6 or (len(fields) == 7 and self._is_tracked(fields, path)):
            fields = _without_extra_columns(fields)
            self.folder.report.count("rows with a score or a track id, which is passed over", path)
            self.folder.report.revise("scores and track ids in YOLO rows")
        if len(fields) < 5 or len(fields) % 2 == 0:
            doubt = "; it is ambiguous whether they are a polygon with a score, or key points, which need 'kpt_shape'"
            raise ValueError(
                f"expected 'class x y width height' or a polygon, with spaces between; found {len(fields)} values"
                + (doubt if len(fields) > 5 else "")
            )
        id_, *values = numbers(fields)
        if id_ not in self.ids:
            known = f"the {len(self.ids)} classes are {min(self.ids)} to {max(self.ids)}"
            raise ValueError(f"class id {fields[0]} is out of range: {known}")
        positions = values if len(values) > 4 else values[:2]  # a size may be negative
        if min(positions) < -0.5 or min(values) < -1.5 or max(values) > 1.5:
            raise ValueError(f"{max(values, key=abs):g} is not a fraction of the image's size; are these pixels?")
        if len(values) > 4:
            return polygon(values, int(id_), line=number)
        return Object(centred(*values), int(id_), False, False, None, number)

    def _is_tracked(self, fields: Sequence[str], path: str) -> bool:
        """A track id of 0 or 1 might as well be a triangle's corner on the image's edge. Other rows tell which."""
        if (kind := _kind(fields)) != _EITHER:
            return kind == _TRACKED
        kinds = self._kinds_in(path)
        if not kinds[_TRACKED] and not kinds[_TRIANGLE]:
            kinds = self._kinds_in_the_set
        if bool(kinds[_TRACKED]) != bool(kinds[_TRIANGLE]):
            return bool(kinds[_TRACKED])
        if kinds[_EITHER] > 1 and kinds[_EITHER] == kinds.total():
            return True
        raise ValueError(f"its 7 columns are ambiguous: they may be {_TRIANGLE}, or {_TRACKED}")

    def _kinds_in(self, path: str) -> Counter[str]:
        return Counter(_kind(line.split()) for line in self.folder.contents.first_lines(path) if line[0] != "#")

    @functools.cached_property
    def _kinds_in_the_set(self) -> Counter[str]:
        return sum(map(self._kinds_in, self.paths[:: len(self.paths) // _EVIDENCE_FILES + 1]), Counter())


def _kind(fields: Sequence[str]) -> str:
    """What a row speaks for: any polygon for triangles, and a plain box for neither."""
    try:
        values = numbers(fields[1:])
    except ValueError:
        return ""
    if len(values) != 6:
        return _TRIANGLE if len(values) > 6 else _TRACKED if len(values) == 5 else ""
    score, track = sorted(values[4:])
    if 0 <= score <= 1 < track and track.is_integer() and max(values[:4]) <= 1.5:
        return _TRACKED
    on_the_edge = {"0", "1"} & set(fields[5:])
    return _EITHER if on_the_edge and 0 <= score <= track <= 1 and _fits(values[:4]) else _TRIANGLE


def _without_extra_columns(fields: list[str]) -> list[str]:
    values = numbers(fields[1:])
    if len(values) == 5 and not _fits(values[:4]) and _fits(values[1:]):
        raise ValueError("its 6 columns are ambiguous: the score or track id may be the second, but belongs last")
    if not (0 <= values[-1] <= 1 or values[-1].is_integer()):
        raise ValueError(f"its 6 columns are ambiguous: {fields[-1]} is neither a score nor a track id")
    return fields[:5]


def _fits(box: Sequence[float]) -> bool:
    corners = centred(*box)
    return min(box[2:]) > 0 and min(corners) >= -_OVERHANG and max(corners) <= 1 + _OVERHANG


def _parser(dialect: str, declared: Sequence[str]) -> Callable[[Folder, str], Annotation]:
    row = {"KITTI": _kitti_row, "VisDrone": _visdrone_row, "DOTA": _dota_row}[dialect]
    spaced = {name.replace(" ", joint): name for name in declared for joint in "-_" if " " in name}  # rows have none

    def with_spaces(line: str, number: int) -> Object | None:
        found = row(line, number)
        return found._replace(label=spaced[str(found.label)]) if found and found.label in spaced else found

    def annotation(folder: Folder, path: str) -> Annotation:
        lines = [(number, line) for number, line in folder.contents.lines(path) if not _NO_ROW.match(line)]
        return Annotation(path, rows_of_lines(lines, with_spaces if spaced else row, path))

    return annotation


def _kitti_row(line: str, number: int) -> Object | None:
    """`class truncated occluded alpha left top right bottom`, then seven values in 3D, and perhaps a score."""
    fields = line.split()
    words = 1
    while words < len(fields) and fields[words][0] not in "-.0123456789" and len(fields) - words > 14:
        words += 1
    if len(fields) - words not in (14, 15):
        raise ValueError(f"expected KITTI's 15 values, of which the 5th to 8th are the box; found {len(fields)}")
    name = class_name(" ".join(fields[:words]))
    x1, y1, x2, y2 = numbers(fields[words + 3 : words + 7])
    return None if name.lower() == "dontcare" else Object((x1, y1, x2, y2), name, False, False, None, number)


def _visdrone_row(line: str, number: int) -> Object | None:
    """`left,top,width,height,score,category,truncation,occlusion`. The benchmark ignores a box whose score is 0."""
    fields = line.translate(_SEPARATORS).rstrip(", ").split(",")
    if not 6 <= len(fields) <= 8:
        raise ValueError(f"expected VisDrone's 8 values, with commas between; found {len(fields)}")
    x, y, width, height, score, category = numbers(fields[:6])
    if not category.is_integer() or not _IGNORED_REGION <= category <= _OTHERS:
        raise ValueError(f"category {category:g} is not one of VisDrone's, which are 0 to {_OTHERS}")
    if not score or category in (_IGNORED_REGION, _OTHERS):
        return None
    return Object((x, y, x + width, y + height), _VISDRONE[int(category) - 1], False, False, None, number)


def _dota_row(line: str, number: int) -> Object:
    """`x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, in pixels."""
    fields = line.split()
    if len(fields) < 9:
        raise ValueError(f"expected DOTA's four corners, a class and a difficult flag; found {len(fields)} values")
    flagged = len(fields) > 9 and fields[-1][0].isdecimal()
    name = class_name(" ".join(fields[8:-1] if flagged else fields[8:]))
    return polygon(numbers(fields[:8]), name, flagged and flag(fields[-1]), number)
