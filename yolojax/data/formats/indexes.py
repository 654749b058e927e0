"""What the formats with one label file for many images share: finding the images, splits, and second exports."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats.annotation import Annotation, classes_of, sample_of
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, split_mentioned
from yolojax.data.formats.folder import Folder, grouped
from yolojax.data.images import ImageFile


class Index(NamedTuple):
    """One label file."""

    annotations: list[Annotation]
    classes: Sequence[str] = ()  # those that it declares
    lists_background: bool = True  # if not, an image that it passes over has no objects
    absent: Sequence[str] = ()  # images that it lists, but that need not be there


class Match(NamedTuple):
    annotation: Annotation
    image: str | None

    @property
    def key(self) -> tuple[str, str]:
        return self.annotation.file, self.image or self.annotation.image


def catalogue(
    folder: Folder, paths: Sequence[str], parse: Callable[[Folder, str], Index], all_files: bool = True
) -> Catalogue:
    """For formats that name their classes. Unless these are `all_files`, other images may have labels elsewhere."""
    report, indexes = folder.report, folder.read_all(functools.partial(parse, folder), paths)
    indexes = {path: _less_absent(folder, path, indexes) for path in indexes}
    matches = [match for path, index in indexes.items() for match in _matches(folder, path, index)]
    in_a_split = {match.image for match in matches if match.annotation.split} - {None}
    matches = [match for match in matches if match.annotation.split or match.image not in in_a_split]
    groups = grouped(matches, lambda match: match.annotation.split)
    groups = {split: latest(folder, group) for split, group in groups.items()}
    declared = [name for index in indexes.values() for name in index.classes]
    positions = classes_of((match.annotation for group in groups.values() for match in group), report, declared)

    def read(annotation: Annotation, name: str, image: str) -> Sample:
        if annotation.file == image:
            report.count("images that no label file lists, taken as background", image)
        return sample_of(annotation, name, ImageFile(image), positions, report)

    listed = {match.image for match in matches if match.image}
    omits_background = all_files and not any(index.lists_background for index in indexes.values())
    homes = set(map(files.parent, listed)) if omits_background else set()
    for image in (image for image in folder.images if image not in listed):
        if files.parent(image) in homes:
            groups.setdefault(folder.split_of(image), []).append(Match(Annotation(image, []), image))
        elif all_files:
            report.count("images that no label file lists, left out", image)

    def entries(split: str, group: list[Match]) -> list[Entry]:
        example = unmatched_example(folder, split, group, listed)
        return [
            folder.entry(image, functools.partial(read, annotation)) if image else missing(folder, annotation, example)
            for annotation, image in group
        ]

    if not groups:
        raise BadFile(paths[0], "lists no labelled images")
    splits = {split: entries(split, group).copy for split, group in groups.items() if group}
    return Catalogue(tuple(positions), tuple(positions.values()), splits)


def split_of_file(folder: Folder, path: str) -> str:
    return split_mentioned(files.stem(path)) or folder.assign_split(path)


def _less_absent(folder: Folder, path: str, indexes: Mapping[str, Index]) -> Index:
    """Images may be absent, but not all of a split that has others."""
    index = indexes[path]
    if index.absent and not index.annotations:
        split = split_of_file(folder, path)
        if split in map(folder.split_of, folder.images) or not any(other.annotations for other in indexes.values()):
            return index._replace(annotations=[Annotation(path, [], name) for name in index.absent])
    for _ in index.absent:
        folder.report.count("listed images that are not there, left out", path)
    return index


def _matches(folder: Folder, path: str, index: Index) -> Iterable[Match]:
    """An image's split is the one that the file gives it, or else the file's own, or else its folder's."""
    for_one_image = len(index.annotations) == 1 and folder.namesakes.exactly(files.stem(path))  # as test_7.json
    home, own_split = files.parent(path), folder.split_of(path) if for_one_image else split_of_file(folder, path)
    matches: dict[str | tuple[str, str], Match] = {}
    for annotation in index.annotations:
        split = annotation.split or own_split
        image = folder.find(annotation.image, home, split)
        annotation = annotation._replace(split=split or (folder.split_of(image) if image else UNSPLIT))
        if earlier := matches.get(key := image or (split, annotation.image)):
            annotation = _joined(earlier.annotation, annotation)
        matches[key] = Match(annotation, image)
    return matches.values()


def _joined(first: Annotation, second: Annotation) -> Annotation:
    if first.image != second.image:
        cause = f"lists both {first.image} and {second.image}, and there is only one such image"
        return first._replace(rows=BadFile(first.file, cause))
    if isinstance(first.rows, BadFile):
        return first
    return second if isinstance(second.rows, BadFile) else first._replace(rows=[*first.rows, *second.rows])


def latest(folder: Folder, matches: list[Match]) -> list[Match]:
    """Where two files list one image or its copy, they are two exports, and the later by name counts."""
    paths = sorted({match.annotation.file for match in matches}, key=_natural)
    if len(paths) < 2:
        return matches
    ranks = {path: rank for rank, path in enumerate(paths)}
    owners: dict[str, Match] = {}  # by image, and by its bare name
    distinct_files: set[tuple[str, str]] = set()
    superseded = set()
    for match in sorted(matches, key=lambda match: -ranks[match.annotation.file]):
        file, image = match.key
        same, namesake = owners.setdefault(image, match), owners.setdefault(files.name(image), match)
        later = (namesake if same is match else same).annotation.file
        if later == file or (same is match and (file, later) in distinct_files):
            continue
        if same is not match or _are_copies(match.image, namesake.image):
            superseded.add((file, image))
            kind = "images in a second export, read from the later one only"
            folder.report.warn(kind, file, f"{folder.name_of(later)} lists {match.annotation.image} too, and is read")
            folder.report.revise("a second export of the same images")
        else:
            distinct_files.add((file, later))
    return [match for match in matches if match.key not in superseded]


def _natural(path: str) -> list[Any]:
    """Puts v10 after v9."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]


def _are_copies(first: str | None, second: str | None) -> bool:
    try:
        return bool(first and second and ImageFile(first).stamp() == ImageFile(second).stamp())
    except BadFile:
        return False


def unmatched_example(folder: Folder, split: str, matches: Sequence[Match], listed: Iterable[str] = ()) -> str | None:
    """If none of a split's images is found, one that is there, to show beside those that are not."""
    if any(match.image for match in matches):
        return None
    taken = set(listed)
    return min(folder.images, key=lambda image: (image in taken, folder.split_of(image) != split), default=None)


def missing(folder: Folder, annotation: Annotation, example: str | None) -> Entry:
    cause = f"image {annotation.image} is not in {folder.root}, or is there twice"
    if example:
        cause += f"; none of its split's images is found, and those there have names such as {folder.name_of(example)}"
    rows = annotation.rows
    line = rows.problem.line if isinstance(rows, BadFile) else next((row.line for row in rows if row), None)
    return broken(annotation.image, BadFile(annotation.file, cause, line))
