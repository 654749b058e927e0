"""Which image a label file belongs to, where each image has its own."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats.catalogue import UNSPLIT
from yolojax.data.formats.folder import IMAGE_FOLDERS, LABEL_FOLDERS, LOOSE_NAMES, Folder, Namesakes, folded, grouped
from yolojax.data.formats.split_names import canonical, split_named

_KINDS = IMAGE_FOLDERS | LABEL_FOLDERS
_NAMESAKES = "labels of a namesake in another folder"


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
        homes = [
            (own, other) for own in set(map(files.parent, self.images)) for other in image_homes.get(_place(own), ())
        ]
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
