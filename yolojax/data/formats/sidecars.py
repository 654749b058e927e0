"""What the formats with a label file for each image share: matching the two, lost images, and splits."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats.annotation import Annotation, classes_of, sample_of
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, by_split, failing
from yolojax.data.formats.folder import Folder, grouped
from yolojax.data.formats.pairing import Pairing, area
from yolojax.data.formats.split_names import canonical, split_named
from yolojax.data.images import ImageFile

Members = list[tuple[str, str | Entry]]  # each image's split, and its path or why it has none
LabelFiles = Mapping[str, str | BadFile]  # by image


def catalogue(
    folder: Folder,
    paths: Sequence[str],
    parse: Callable[[Folder, str], Annotation],
    is_label_file: Callable[[str], bool],
    declared: Sequence[str] = (),
    members: Members | None = None,
    background_folders: bool = True,
) -> Catalogue:
    """For formats that name their classes. Every file is parsed, since only all of them together give the classes.

    `is_label_file` is asked about files that have no image. Without `members`, the layout gives the splits.
    Without `background_folders`, images count only in folders where some have a label file.
    """

    def parsed(path: str) -> Annotation:
        try:
            return parse(folder, path)
        except BadFile as error:
            return Annotation(path, error)

    annotations = folder.read_all(parsed, paths)
    pairing = Pairing(folder, paths)
    pairing.settle({path: annotation.image for path, annotation in annotations.items()})
    embedded = [path for path in pairing.unpaired() if annotations[path].embedded]
    unpaired = [path for path in pairing.unpaired() if not annotations[path].embedded and is_label_file(path)]
    damaged = [path for path in unpaired if isinstance(annotations[path].rows, BadFile)]  # it may have held its image
    orphans = [path for path in unpaired if not isinstance(annotations[path].rows, BadFile)]
    label_files = pairing.label_files() | {path: path for path in embedded + damaged}
    if orphans:
        folder.report.revise("label files without an image")
    if members is None:
        members = list(_by_image_sets(folder, folder.members(label_files) + embedded + damaged, label_files))
    positions = classes_of(annotations.values(), folder.report, declared)
    listed = splits(folder, members, label_files, orphans, annotations.__getitem__, positions, background_folders)
    return Catalogue(tuple(positions), tuple(positions.values()), listed)


def splits(
    folder: Folder,
    members: Members,
    label_files: LabelFiles,
    orphans: Sequence[str],
    annotation_of: Callable[[str], Annotation],
    positions: Mapping[Any, int],
    background_folders: bool = True,
) -> dict[str, Callable[[], list[Entry]]]:
    report = folder.report

    def read(name: str, image: str) -> Sample:
        path = label_files.get(image)
        if isinstance(path, BadFile):
            raise path
        annotation = annotation_of(path) if path else Annotation(image, [])
        picture = (image == path and annotation.embedded) or ImageFile(image)
        sample = sample_of(annotation, name, picture, positions, report)
        if path is None:
            report.count("images without a label file, taken as background", image)
        return sample

    def entry(image: str | Entry) -> Entry:
        if isinstance(image, Entry):
            return image
        return Entry(name := folder.name_of(image), image, functools.partial(read, name, image))

    for path in orphans:
        report.warn("label files without an image, left out", path, "no image has its name")
    unmatched = dict(_unmatched_splits(folder, members, label_files, orphans))
    if not background_folders:
        members = list(_in_labelled_folders(folder, members, label_files))
    listed = by_split((split, entry(image)) for split, image in members)
    return listed | {split: failing(error) for split, error in unmatched.items()}


def _in_labelled_folders(folder: Folder, members: Members, labelled: LabelFiles) -> Iterator[tuple[str, str | Entry]]:
    homes = set(map(files.parent, labelled))
    for split, image in members:
        if isinstance(image, Entry) or files.parent(image) in homes:
            yield split, image
        else:
            folder.report.count("images in folders without labels, left out", image)


def _unmatched_splits(
    folder: Folder, members: Members, label_files: LabelFiles, orphans: Sequence[str]
) -> Iterator[tuple[str, BadFile]]:
    """The splits that have label files and images, but no pair of them."""

    def error(which: str, orphan: str, image: str) -> BadFile:
        cause = f"no image has its name, and no image {which} has a label file; one is {folder.name_of(image)}"
        return BadFile(orphan, cause)

    if not orphans:
        return
    if not label_files and folder.images:
        raise error("at all", orphans[0], folder.images[0])
    groups = grouped(members, lambda member: member[0])
    for split, group in groups.items():
        images = [image for _, image in group if isinstance(image, str)]
        if (
            not images
            or any(map(label_files.get, images))
            or (split == UNSPLIT and {"train", "trainval"} & set(groups))
        ):
            continue
        areas = {area(home) for home in set(map(files.parent, images))}
        if own := [path for path in orphans if folder.split_of(path) == split or area(files.parent(path)) in areas]:
            yield split, error(f"of split '{split or 'train'}'", own[0], images[0])


def image_sets(folder: Folder) -> list[str]:
    """Lists of a split's names, as in `ImageSets/Main/val.txt`."""
    lists = [path for path in folder.having(".txt") if re.search("/imagesets(/main)?$", files.parent(path).lower())]
    return [path for path in lists if split_named(files.stem(path)) == canonical(files.stem(path))]


def _by_image_sets(folder: Folder, images: Sequence[str], labelled: LabelFiles) -> Iterator[tuple[str, str | Entry]]:
    """By the lists in `ImageSets` where there are any, else by folder."""
    if not (lists := image_sets(folder)):
        yield from ((folder.assign_split(image), image) for image in images)
        return
    by_stem, unlisted = grouped(images, files.stem), dict.fromkeys(images)
    for list_file in lists:
        split, home = canonical(files.stem(list_file)), list_file[: list_file.lower().rindex("imagesets")]
        for number, line in folder.contents.lines(list_file, files.MAX_INDEX_BYTES):
            written = line.replace("\\", "/")
            namesakes = by_stem.get(files.name(written)) or by_stem.get(files.stem(written), [])
            paths = [path for path in namesakes if path.startswith(home)]
            if len(paths) > 1:
                likeliest = [path for path in paths if f"/{written}." in path and path in labelled] or paths
                own = [path for path in paths if folder.split_of(path) == split]  # KITTI numbers each from 0
                paths = [path for path in likeliest if path in own] or own or likeliest
                if paths != likeliest:
                    folder.report.revise("namesakes in another split's folder")
            if not paths:
                yield split, broken(line, BadFile(list_file, f"lists '{line}', but no image has that name", number))
            for path in paths:
                unlisted.pop(path, None)
                yield split, path
    yield from ((UNSPLIT, image) for image in unlisted)
