"""The files of a data folder: which split each is in, and which image a written path means."""

import contextlib
import functools
import itertools
import operator
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from urllib.parse import unquote

from yolojax.base import files
from yolojax.base.documents import Contents
from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats.catalogue import UNSPLIT, Entry, prefixed_splits, split_named, split_of_folder
from yolojax.data.images import IMAGE_SUFFIXES
from yolojax.data.problems import PREFIXED_SPLITS, Report

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "xml", "xmls", "labeltxt"})

LOOSE_NAMES = "file names with a hash in front, or without a suffix"

_HASH = re.compile("[0-9a-f]{8}(?:-|__)(?=.)")  # what Label Studio puts before an uploaded or a fetched file's name


class Folder:
    """Listed once, on first use."""

    def __init__(
        self, root: str, report: Report, paths: Sequence[str] | None = None, contents: Contents | None = None
    ) -> None:
        self.root, self.report, self.contents = root, report, contents or Contents()
        self._paths = paths
        self._splits: dict[str, str] = {}  # by folder
        self._listing = functools.cache(lambda home: set(_children(home)))

    def other(self, root: str, paths: Sequence[str] | None = None) -> Folder:
        """Another folder of the same data set."""
        return Folder(root, self.report, paths, self.contents)

    @functools.cached_property
    def _by_suffix(self) -> dict[str, list[str]]:
        return grouped(files.walk(self.root) if self._paths is None else self._paths, files.suffix)

    def having(self, *suffixes: str) -> list[str]:
        return sorted(path for suffix in suffixes for path in self._by_suffix.get(suffix, ()))

    @functools.cached_property
    def images(self) -> list[str]:
        return self.having(*IMAGE_SUFFIXES)

    @functools.cached_property
    def namesakes(self) -> Namesakes:
        return Namesakes(self.images)

    def name_of(self, path: str) -> str:
        return files.below(self.root, path)

    def entry(self, image: str, read: Callable[[str, str], Sample]) -> Entry:
        """`read` takes the image's name and its path."""
        return Entry(name := self.name_of(image), image, functools.partial(read, name, image))

    def read_all[Item](self, read: Callable[[str], Item], paths: Sequence[str]) -> dict[str, Item]:
        threaded = any(map(files.is_remote, paths[:1]))
        return dict(zip(paths, files.map_over(read, paths, threaded), strict=True))

    def exists(self, path: str) -> bool:
        """For files that may lie outside. In a bucket, one listing answers for all that are in one folder."""
        return path in self._listing(files.parent(path)) if files.is_remote(path) else files.exists(path)

    def split_of(self, path: str) -> str:
        if (home := files.parent(path)) not in self._splits:
            prefixed = (self.prefixed_splits.get(folder) for folder in self._down_to(home))
            self._splits[home] = split_of_folder(self.root, home) or next(filter(None, prefixed), self._own_split)
        return self._splits[home]

    def assign_split(self, path: str) -> str:
        """`split_of`, for where it decides the split that an image joins."""
        split = self.split_of(path)
        plain = split_of_folder(self.root, files.parent(path)) or split_named(files.name(self.root))
        if split and not plain:
            self.report.revise(PREFIXED_SPLITS)
        return split

    @functools.cached_property
    def prefixed_splits(self) -> dict[str, str]:
        """By folder. Beside a plain `train`, folders such as `old_train` and `old_val` stay out."""
        folders = self.on_the_way_to(path for paths in self._by_suffix.values() for path in paths)
        return {} if any(split_of_folder(self.root, own) == "train" for own in folders) else prefixed_splits(folders)

    def on_the_way_to(self, paths: Iterable[str]) -> set[str]:
        """The folders that hold `paths`, and those between them and the root."""
        return {folder for home in set(map(files.parent, paths)) for folder in (home, *self._down_to(home))}

    def _down_to(self, home: str) -> Iterator[str]:
        if home.startswith(f"{self.root}/"):
            parts = self.name_of(home).split("/")
            yield from ("/".join([self.root, *parts[: depth + 1]]) for depth in range(len(parts)))

    @functools.cached_property
    def _own_split(self) -> str:
        """`valid` is a split beside `train`, as is `cars_val` beside `cars_train`. A lone `test` folder is none."""
        name, above = files.name(self.root), files.parent(self.root)
        if above == "gs:/" or not (split_named(name) or name.lower().endswith(("val", "valid", "validation"))):
            return UNSPLIT
        siblings = _children(above or "/")
        if any(split_named(files.name(path)) == "train" for path in siblings):
            return split_named(name)
        return prefixed_splits(path for path in siblings if not files.suffix(path)).get(self.root, UNSPLIT)

    def members(self, labelled: Iterable[str]) -> list[str]:
        """The labelled images, and unlabelled ones where images belong. Plots and masks elsewhere are no background."""
        homes = {files.parent(image) for image in labelled}
        kept = []
        for image in self.images:
            home = files.parent(image)
            if home in homes or self.split_of(image) or IMAGE_FOLDERS & set(self.name_of(home).lower().split("/")):
                kept.append(image)
            else:
                self.report.count("images in folders without labels, left out", image)
        return kept

    def find(self, written: str, near: str, split: str) -> str | None:
        """The image that a file in folder `near` means by `written`, a path that may come from another machine."""
        literal = files.join(near, written)
        if literal in self._image_set:
            return literal
        outside = not literal.startswith(f"{self.root}/") and files.may_follow(literal, self.root)
        if outside and written.startswith("..") and self.exists(literal):
            return literal
        found = self._ending_in(written, near, split) or self._ending_in(unquote(written), near, split)
        return found or (literal if outside and self.exists(literal) else None)

    def _ending_in(self, written: str, near: str, split: str) -> str | None:
        parts = folded(written).replace("\\", "/").split("/")
        if len(parts) > 1 and parts[-2] in self._by_folder_name:
            images = self._by_folder_name[parts[-2]].of(parts[-1])
        else:
            images = self.namesakes.of(parts[-1])
        if images and folded(files.name(images[0])) != parts[-1]:
            self.report.revise(LOOSE_NAMES)
        named = set(map(split_named, parts[:-1])) - {UNSPLIT}
        if split in (named or self._image_splits):  # never another split's namesake
            images = [image for image in images if self.split_of(image) in (split, UNSPLIT, *named)]
        if len(images) <= 1:
            return images[0] if images else None

        def closeness(image: str) -> tuple[int, ...]:
            theirs, own = folded(image).split("/"), self.split_of(image)
            ending = _shared(theirs[-2::-1], parts[-2::-1])
            return ending, own == split, own == UNSPLIT, _shared(image.split("/"), near.split("/"))

        best, second = sorted(images, key=closeness, reverse=True)[:2]
        return best if closeness(best) > closeness(second) else None

    @functools.cached_property
    def _image_set(self) -> set[str]:
        return set(self.images)

    @functools.cached_property
    def _image_splits(self) -> set[str]:
        return {self.split_of(image) for image in self.images} - {UNSPLIT}

    @functools.cached_property
    def _by_folder_name(self) -> dict[str, "Namesakes"]:
        groups = grouped(self.images, lambda image: folded(files.name(files.parent(image))))
        return {name: Namesakes(images) for name, images in groups.items()}


class Namesakes:
    """Finds images by name, with or without the suffix, and with Label Studio's hash on one side only."""

    def __init__(self, images: Sequence[str]) -> None:
        self._images = images

    def of(self, name: str) -> list[str]:
        return self.exactly(name) or self._but_for_a_hash(folded(name))

    def exactly(self, name: str) -> list[str]:
        return self._by_name.get(name := folded(name)) or self._by_stem.get(name, [])

    def _but_for_a_hash(self, name: str) -> list[str]:
        rest = name
        while hash_ := _HASH.match(rest):
            if images := self._as_uploaded.get(_uploaded(rest := rest[hash_.end() :])):
                return images
        return self._without_hash.get(_uploaded(name), []) if self._without_hash else []

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return grouped(self._images, lambda image: folded(files.name(image)))

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return grouped(self._images, lambda image: folded(files.stem(image)))

    @functools.cached_property
    def _as_uploaded(self) -> dict[str, list[str]]:
        return _by_stem_or_name(self._images, _uploaded)

    @functools.cached_property
    def _without_hash(self) -> dict[str, list[str]]:
        hashed = [image for image in self._images if _HASH.match(files.name(image))]
        return _by_stem_or_name(hashed, lambda name: _uploaded(_HASH.sub("", name, count=1)))


def _by_stem_or_name(images: Sequence[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    by_stem = grouped(images, lambda image: key(folded(files.stem(image))))
    return by_stem | grouped(images, lambda image: key(folded(files.name(image))))


def _uploaded(name: str) -> str:
    """What uploading leaves of a name."""
    return re.sub(r"[^-\w.]", "", folded(unquote(name)).replace(" ", "_"))


def grouped[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def folded(name: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def _children(folder: str) -> list[str]:
    with contextlib.suppress(BadFile):
        return files.children(folder)
    return []


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of the common start."""
    return sum(itertools.takewhile(bool, map(operator.eq, first, second, strict=False)))
