"""The formats with a text file for each image. They share their layouts, and only their rows tell them apart."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats import dota, kitti, sidecars, visdrone, yolo
from yolojax.data.formats.annotation import Annotation, rows_of_lines
from yolojax.data.formats.box_checks import Object
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, distinct
from yolojax.data.formats.folder import LABEL_FOLDERS, Folder, grouped
from yolojax.data.formats.pairing import Pairing
from yolojax.data.formats.sidecars import Members
from yolojax.data.formats.split_names import split_named
from yolojax.data.images import IMAGE_SUFFIXES

YOLO = "YOLO text"

_TRIES = 10  # files of a folder that may be something else, before the folder is taken for something else
_NO_ROW = re.compile(rf"{dota.HEADER}|\W*$", re.IGNORECASE)  # a spreadsheet leaves rows of bare commas


class _Dialect(NamedTuple):
    row: Callable[[str, int], Object | None]
    classes: Sequence[str] = ()


_ROWS = {"DOTA": dota.ROW, "KITTI": kitti.ROW, "VisDrone": visdrone.ROW, YOLO: yolo.ROW}  # the stricter first
_DIALECTS = {
    "KITTI": _Dialect(kitti.row),
    "VisDrone": _Dialect(visdrone.row, visdrone.CLASSES),
    "DOTA": _Dialect(dota.row),
}


@dataclass(frozen=True)
class TextLabels:
    """A folder's text files, with each subfolder's dialect as far as its first files show."""

    folder: Folder
    homes: dict[str, list[str]]
    dialect_of: dict[str, str | None]

    @classmethod
    def of(cls, folder: Folder) -> "TextLabels":
        lists = {*yolo.class_lists(folder), *sidecars.image_sets(folder)}
        homes = grouped((path for path in folder.having(".txt") if path not in lists), files.parent)
        return cls(folder, homes, folder.read_all(lambda home: _dialect(folder, homes[home]), list(homes)))

    def dialects(self) -> list[str]:
        return [name for name in (YOLO, *_DIALECTS) if name in self.dialect_of.values()]

    def catalogue(
        self,
        dialect: str,
        names: Mapping[int, str],
        members: Members | None = None,
        lists: Mapping[str, str] | None = None,
        key_points: bool = False,
    ) -> Catalogue:
        """The splits are `members`, or else come from the `lists` of images, by path, and from the folders."""
        folder = self.folder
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
            return _of_dialect(folder, _DIALECTS[dialect], paths, is_label_file, names, members, lists)
        pairing, names = Pairing(folder, paths), distinct(names)
        label_files, orphans = pairing.label_files(), list(filter(is_label_file, pairing.unpaired()))
        if members is None:
            members = _by_layout(folder, folder.members(label_files), lists or {})
        reader = yolo.Reader(folder, [path for path, images in pairing.images.items() if images], names, key_points)
        positions = {id_: position for position, id_ in enumerate(names)}
        splits = sidecars.splits(folder, members, label_files, orphans, reader.annotation, positions)
        return Catalogue(tuple(names.values()), tuple(names), splits)


def _of_dialect(
    folder: Folder,
    dialect: _Dialect,
    paths: Sequence[str],
    is_label_file: Callable[[str], bool],
    names: Mapping[int, str],
    members: Members | None,
    lists: Mapping[str, str] | None,
) -> Catalogue:
    """These write a file for every image, so a folder without any, such as KITTI's `testing`, is not labelled."""
    declared = dialect.classes or list(distinct(names).values())
    spaced = {name.replace(" ", joint): name for name in declared for joint in "-_" if " " in name}  # rows have none

    def row(line: str, number: int) -> Object | None:
        found = dialect.row(line, number)
        return found._replace(label=spaced[str(found.label)]) if found and found.label in spaced else found

    def annotation(folder: Folder, path: str) -> Annotation:
        lines = [(number, line) for number, line in folder.contents.lines(path) if not _NO_ROW.match(line)]
        return Annotation(path, rows_of_lines(lines, row if spaced else dialect.row, path))

    if members is None and lists:
        members = _by_layout(folder, folder.images, lists)
    return sidecars.catalogue(folder, paths, annotation, is_label_file, declared, members, background_folders=False)


def _dialect(folder: Folder, paths: Sequence[str]) -> str | None:
    if len(paths) > _TRIES and not any(folder.namesakes.of(files.stem(path)) for path in paths[:2]):
        paths = sorted(paths, key=lambda path: not folder.namesakes.of(files.stem(path)))
    filled = filter(None, map(folder.contents.first_lines, paths))
    return next(filter(None, map(_dialect_of_rows, itertools.islice(filled, _TRIES))), None)


def _dialect_of_rows(lines: Sequence[str]) -> str | None:
    return next((name for line in lines for name, row in _ROWS.items() if row.fullmatch(line)), None)


def image_lists(folder: Folder) -> dict[str, str]:
    """The split of each list such as `train.txt`, which may as well hold the labels of `train.jpg`."""
    stems = {path: files.stem(path) for path in folder.having(".txt")}
    named = {path: split_named(stem) for path, stem in stems.items() if stem.isalpha() and split_named(stem)}
    return {path: split for path, split in named.items() if _lists_images(folder, path)}


def _lists_images(folder: Folder, path: str) -> bool:
    return any(files.suffix(line) in IMAGE_SUFFIXES for _, line in folder.contents.lines(path, files.MAX_INDEX_BYTES))


def listed(path: str, split: str, folder: Folder) -> Iterator[tuple[str, str | Entry]]:
    for number, line in folder.contents.lines(path, files.MAX_INDEX_BYTES):
        image = folder.find(line, files.parent(path), split)
        yield split, image or broken(line, BadFile(path, f"lists '{line}', which is not there", number))


def _by_layout(folder: Folder, images: Sequence[str], lists: Mapping[str, str]) -> Members:
    members = [member for path, split in lists.items() for member in listed(path, split, folder)]
    in_a_list, list_splits = {image for _, image in members}, {split for split, _ in members}
    rest = [(folder.assign_split(image), image) for image in images if image not in in_a_list]
    return members + [(UNSPLIT if split in list_splits else split, image) for split, image in rest]
