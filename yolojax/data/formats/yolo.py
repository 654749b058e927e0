"""YOLO text: `class x y width height` round the centre, or `class x1 y1 x2 y2 x3 y3 …`, in fractions of the image."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats import box_checks, tool_shapes
from yolojax.data.formats.annotation import Annotation, rows_of_lines
from yolojax.data.formats.folder import Folder

ROW = re.compile(r"\d+(\.0*)?(\s+-?[01]?(\.\d+|(?<=\d)\.?)([eE][-+]?\d+)?){4}(\s+-?[\d.][\d.eE+-]*)*\s*(#.*)?")

_EVIDENCE_FILES = 200
_OVERHANG = 0.02  # of the image, beyond which numbers do not look like a detector's box
_TRIANGLE, _TRACKED, _EITHER = "a triangle", "a box with a score and a track id", "either"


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


class Reader:
    """Reads the label files at `paths`. With `key_points`, whatever follows a box is passed over."""

    def __init__(self, folder: Folder, paths: Sequence[str], ids: Collection[int], key_points: bool) -> None:
        self.folder, self.paths, self.ids, self.key_points = folder, paths, ids, key_points

    def annotation(self, path: str) -> Annotation:
        lines = [(number, line) for number, line in self.folder.contents.lines(path) if line[0] != "#"]
        return Annotation(path, rows_of_lines(lines, functools.partial(self._row, path), path), fractions=True)

    def _row(self, path: str, line: str, number: int) -> box_checks.Object:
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
        id_, *values = box_checks.numbers(fields)
        if id_ not in self.ids:
            known = f"the {len(self.ids)} classes are {min(self.ids)} to {max(self.ids)}"
            raise ValueError(f"class id {fields[0]} is out of range: {known}")
        positions = values if len(values) > 4 else values[:2]  # a size may be negative
        if min(positions) < -0.5 or min(values) < -1.5 or max(values) > 1.5:
            raise ValueError(f"{max(values, key=abs):g} is not a fraction of the image's size; are these pixels?")
        if len(values) > 4:
            return tool_shapes.polygon(values, int(id_), line=number)
        return box_checks.Object(tool_shapes.centred(*values), int(id_), False, False, None, number)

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
        values = box_checks.numbers(fields[1:])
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
    values = box_checks.numbers(fields[1:])
    if len(values) == 5 and not _fits(values[:4]) and _fits(values[1:]):
        raise ValueError("its 6 columns are ambiguous: the score or track id may be the second, but belongs last")
    if not (0 <= values[-1] <= 1 or values[-1].is_integer()):
        raise ValueError(f"its 6 columns are ambiguous: {fields[-1]} is neither a score nor a track id")
    return fields[:5]


def _fits(box: Sequence[float]) -> bool:
    corners = tool_shapes.centred(*box)
    return min(box[2:]) > 0 and min(corners) >= -_OVERHANG and max(corners) <= 1 + _OVERHANG
