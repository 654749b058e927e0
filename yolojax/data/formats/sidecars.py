"""What the formats with a label file for each image share: pairing the two, lost images, and splits."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats.annotation import Annotation, classes_of, sample_of
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, by_split, canonical, settled, split_named
from yolojax.data.formats.folder import IMAGE_FOLDERS, LABEL_FOLDERS, LOOSE_NAMES, Folder, Namesakes, folded, grouped
from yolojax.data.images import ImageFile

Member = tuple[str, str | Entry]  # an image's split, and its path or why it has none
LabelFiles = Mapping[str, str | BadFile]  # by image

_KINDS = IMAGE_FOLDERS | LABEL_FOLDERS
_NAMESAKES = "labels of a namesake in another folder"


def catalogue(
    folder: Folder,
    paths: Sequence[str],
    parse: Callable[[Folder, str], Annotation],
    is_label_file: Callable[[str], bool],
    declared: Sequence[str] = (),
    members: list[Member] | None = None,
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
    members: list[Member],
    label_files: LabelFiles,
    orphans: Sequence[str],
    annotation_of: Callable[[str], Annotation],
    positions: Mapping[Any, int],
    background_folders: bool = True,
) -> dict[str, Callable[[], list[Entry]]]:
    report = folder.report

    def read(name: str, image: str) -> Sample:
        if isinstance(path := label_files.get(image), BadFile):
            raise path
        annotation = annotation_of(path) if path else Annotation(image, [])
        picture = (image == path and annotation.embedded) or ImageFile(image)
        sample = sample_of(annotation, name, picture, positions, report)
        if path is None:
            report.count("images without a label file, taken as background", image)
        return sample

    for path in orphans:
        report.warn("label files without an image, left out", path, "no image has its name")
    unmatched = dict(_unmatched_splits(folder, members, label_files, orphans))
    if not background_folders:
        members = list(_in_labelled_folders(folder, members, label_files))
    listed = by_split(
        (split, folder.entry(image, read) if isinstance(image, str) else image) for split, image in members
    )
    return listed | {split: settled(error) for split, error in unmatched.items()}


def _in_labelled_folders(folder: Folder, members: list[Member], labelled: LabelFiles) -> Iterator[Member]:
    homes = set(map(files.parent, labelled))
    for split, image in members:
        if isinstance(image, Entry) or files.parent(image) in homes:
            yield split, image
        else:
            folder.report.count("images in folders without labels, left out", image)


def _unmatched_splits(
    folder: Folder, members: list[Member], label_files: LabelFiles, orphans: Sequence[str]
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
        left_out = split == UNSPLIT and {"train", "trainval"} & set(groups)
        if left_out or not images or any(map(label_files.get, images)):
            continue
        areas = {area(home) for home in set(map(files.parent, images))}
        if own := [path for path in orphans if folder.split_of(path) == split or area(files.parent(path)) in areas]:
            yield split, error(f"of split '{split or 'train'}'", own[0], images[0])


def image_sets(folder: Folder) -> list[str]:
    """Lists of a split's names, as in `ImageSets/Main/val.txt`."""
    lists = [path for path in folder.having(".txt") if re.search("/imagesets(/main)?$", files.parent(path).lower())]
    return [path for path in lists if split_named(files.stem(path)) == canonical(files.stem(path))]


def _by_image_sets(folder: Folder, images: Sequence[str], labelled: LabelFiles) -> Iterator[Member]:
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


class Pairing:
    """A label file belongs to the image of its name in its place: beside it, or in `images` for `labels`.

    An image elsewhere will do only where the label file's folder cannot be said to have lost it.
    """

    def __init__(self, folder: Folder, paths: Sequence[str]) -> None:
        self.folder = folder
        by_place = grouped(folder.images, lambda image: (_place(files.parent(image)), files.stem(image)))
        self.images = {path: by_place.get((_place(files.parent(path)), files.stem(path)), []) for path in paths}
        strays = [path for path, images in self.images.items() if not images]
        self._prefer_mirrors()
        if strays:
            by_area = grouped(self._free(), lambda image: area(files.parent(image)))
            nearby = {key: Namesakes(images) for key, images in by_area.items()}
            for path in strays:
                if namesakes := nearby.get(area(files.parent(path))):
                    self.images[path] = self._named_like(path, namesakes)
        self._sizes = Counter(map(files.parent, paths))
        self._in_place = Counter(files.parent(path) for path, images in self.images.items() if images)
        if strays := [path for path in strays if not self.images[path]]:
            self._look_elsewhere(strays)

    def settle(self, written: dict[str, str]) -> None:
        """The path of its image that a label file gives is often stale, so it only settles what names leave open."""
        taken = {images[0] for images in self.images.values() if len(images) == 1}
        for path, name in written.items():
            if name and len(self.images[path]) != 1:
                image = self.folder.find(name, files.parent(path), self.folder.split_of(path))
                if image is None or image in taken:
                    continue
                names_its_folder = _last_two(image) == _last_two(files.join(files.parent(path), name))
                if names_its_folder or image in self.images[path] or self._may_label(path, image):
                    self.images[path] = [image]
                else:
                    self.folder.report.revise(_NAMESAKES)

    def unpaired(self) -> list[str]:
        return [path for path, images in self.images.items() if not images]

    def label_files(self) -> dict[str, str | BadFile]:
        """Each labelled image's label file, or why it cannot be told."""
        chosen: dict[str, str | BadFile] = {}
        name_of = self.folder.name_of
        for path, images in self.images.items():
            for image in images:
                if len(images) > 1:
                    chosen[image] = BadFile(path, f"could label {' or '.join(map(name_of, images[:2]))}")
                elif chosen.setdefault(image, path) != path:
                    chosen[image] = BadFile(image, f"has more than one label file, among them {name_of(path)}")
        return chosen

    def _free(self) -> list[str]:
        taken = {image for images in self.images.values() for image in images}
        return [image for image in self.folder.images if image not in taken]

    def _prefer_mirrors(self) -> None:
        """`images` and `images/images` are one place, but their labels are in `labels` and `labels/images`."""
        image_homes = grouped(self.folder.on_the_way_to(self.folder.images), _place)
        label_homes = set(map(files.parent, self.images))
        homes = [(own, other) for own in label_homes for other in image_homes.get(_place(own), ())]
        mirrors = {pair for pair in homes if _are_mirrors(*pair)}
        mirrored = {home for pair in mirrors if pair[0] != pair[1] for home in pair}
        if len(mirrors) == len(homes):
            return
        for path, images in self.images.items():
            home = files.parent(path)
            kept = [image for image in images if (home, files.parent(image)) in mirrors]
            kept = kept or [image for image in images if not {home, files.parent(image)} <= mirrored]
            if kept != images:
                self.images[path] = kept
                self.folder.report.revise(_NAMESAKES)

    def _named_like(self, path: str, namesakes: Namesakes) -> list[str]:
        images = namesakes.exactly(files.stem(path))
        if not images and (images := namesakes.of(files.stem(path))):
            self.folder.report.revise(LOOSE_NAMES)
        return images

    def _look_elsewhere(self, strays: Sequence[str]) -> None:
        namesakes, split_of = Namesakes(self._free()), self.folder.split_of
        for path in strays:
            split = split_of(path)
            images = [i for i in self._named_like(path, namesakes) if not split or split_of(i) in (split, UNSPLIT)]
            self.images[path] = [image for image in images if self._may_label(path, image)]
            if self.images[path] != images:
                self.folder.report.revise(_NAMESAKES)

    def _may_label(self, path: str, image: str) -> bool:
        home, image_home = files.parent(path), files.parent(image)
        if not self._in_place or area(home) == area(image_home):  # as where a tool saves labels in a folder of its own
            return True
        if 2 * self._in_place[home] >= self._sizes[home]:
            return False
        own, other = (f"{area(folder, numbered=False)}/" for folder in (home, image_home))
        more_labels = LABEL_FOLDERS.intersection(_words(files.name(home)))  # as labels_2 is, beside labels
        return other.startswith(own) or bool(more_labels and own.startswith(other))


@functools.lru_cache(maxsize=4096)
def _place(folder: str) -> str:
    """The same for `train/images` and `train/labels`, or for `images/train` and `labels/train`."""
    return "/".join(part for part in folder.split("/") if part.lower() not in _KINDS)


@functools.lru_cache(maxsize=4096)
def area(folder: str, numbered: bool = True) -> str:
    """A wider place: also the same for `image_2` and `label_2`, or for `val_images` and `labels/valid`."""
    parts = [part if numbered else split_named(part) or part for part in folder.split("/")]
    named = (" ".join(canonical(word) for word in _words(part) if word not in _KINDS) for part in parts)
    return "/".join(filter(None, named))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(name))


def _are_mirrors(label_home: str, image_home: str) -> bool:
    """The same folder, or the same path but for one `labels` in the stead of `images`."""
    labels, images = label_home.lower().split("/"), image_home.lower().split("/")
    changes = [(a in LABEL_FOLDERS and b in IMAGE_FOLDERS) for a, b in zip(labels, images, strict=False) if a != b]
    return len(labels) == len(images) and changes in ([], [True])


def _last_two(path: str) -> list[str]:
    return folded(path).rsplit("/", 2)[1:]
