"""Data sets that a file describes by their classes and the paths of their splits: `data.yaml`, and `obj.data`."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data.formats.catalogue import Catalogue, Entry, broken, canonical, settled, spellings, split_named
from yolojax.data.formats.folder import IMAGE_FOLDERS, Folder
from yolojax.data.formats.sidecars import Member
from yolojax.data.formats.text_labels import TextLabels, class_lists, image_lists, listed_images, listed_names
from yolojax.data.images import IMAGE_SUFFIXES
from yolojax.data.problems import PREFIXED_SPLITS

_NOTHING = ("", "~", "null", "None")
_MAX_CLASSES = 100_000
_LABEL_WORDS = ("labels", "Labels", "annotations", "Annotations", "labelTxt")


def find_data_yaml(folder: Folder) -> str | None:
    """The folder's `data.yaml`, or else its one YAML file that lists classes."""
    paths = folder.having(".yaml", ".yml")
    found = [path for path in paths if files.stem(path).lower() == "data"]
    found = found or [path for path in paths if re.search(rb"(?m)^\W*names\W*:", folder.contents.whole(path))]
    found = [path for path in found if files.parent(path) == folder.root] or found
    if len(found) > 1:
        raise UserError(f"{folder.root} holds both {' and '.join(map(folder.name_of, found[:2]))}; name the one to use")
    return found[0] if found else None


def of_data_yaml(folder: Folder, path: str) -> Catalogue:
    values = {key: value for key, value in folder.contents.yaml(path, as_text=True).items() if value not in _NOTHING}
    names, key_points, base = _yaml_names(values, path), "kpt_shape" in values, values.get("path")
    if not (splits := _yaml_splits(values, path)):
        return TextLabels(folder).catalogue(names, lists=image_lists(folder), key_points=key_points)
    optional = ("val", "test") if "roboflow" in values else ("test",)  # named even if not exported
    paths = _SplitPaths(folder, path, splits, base if isinstance(base, str) else "")
    return paths.catalogue(names, optional, key_points)


def _yaml_names(values: dict[Any, Any], path: str) -> dict[int, str]:
    names, count = values.get("names"), values.get("nc")
    if names is None and isinstance(count, str) and count.isdecimal() and int(count) <= _MAX_CLASSES:
        names = [str(id_) for id_ in range(int(count))]
    if isinstance(names, list):
        names = {str(id_): name for id_, name in enumerate(names)}
    pairs = names.items() if isinstance(names, dict) else ()
    if not pairs or not all(id_.isdecimal() and isinstance(name, str) and name for id_, name in pairs):
        raise BadFile(path, "'names' must be a list of class names, or a map from class ids to names")
    if count is not None and count != str(len(pairs)):
        raise BadFile(path, f"'nc' does not match the {len(pairs)} classes in 'names'")
    return {int(id_): name for id_, name in pairs}


def _yaml_splits(values: dict[Any, Any], path: str) -> dict[str, list[str]]:
    """The folders, lists and images of each split, as written."""
    splits: dict[str, list[str]] = {}
    for key, value in values.items():
        if (split := canonical(key)) in ("train", "val", "test"):
            written = value if isinstance(value, list) else [value]
            if not all(isinstance(each, str) for each in written):
                raise BadFile(path, f"'{key}' must be a path or a list of paths")
            splits.setdefault(split, []).extend(written)
    return {split: written for split, written in splits.items() if written}


def find_obj_data(folder: Folder) -> ObjData | None:
    """The folder's one `.data` file that names classes."""
    paths = [path for path in folder.having(".data") if b"names" in folder.contents.head(path)]
    with contextlib.suppress(BadFile):
        return ObjData(folder, paths[0]) if len(paths) == 1 else None
    return None


class ObjData:
    """Darknet's `key = value` lines, which give the paths of the class names and of each split's list."""

    def __init__(self, folder: Folder, path: str) -> None:
        self.folder, self.path = folder, path
        pairs = (line.partition("=") for _, line in folder.contents.lines(path) if line[0] not in "#;")
        self.values = {canonical(key.strip().lower()): value.strip().strip("\"'") for key, _, value in pairs}
        lists = {split: [written] for split in ("train", "val", "test") if (written := self.values.get(split))}
        if "train" in lists and lists.get("val") == lists["train"]:  # Darknet wants the key, so people repeat it
            del lists["val"]
        self.paths = _SplitPaths(folder, path, lists, from_above=True)  # Darknet runs above `data`

    def catalogue(self) -> Catalogue:
        names = self.names()
        if not self.paths.written:
            raise BadFile(self.path, "names no list of images; it needs a line such as 'train = train.txt'")
        return self.paths.catalogue(names, optional=("test",))

    def names(self) -> dict[int, str]:
        if not (written := self.values.get("names")):
            raise BadFile(self.path, "names no list of classes; it needs a line such as 'names = obj.names'")
        if not (path := self.paths.locate(written)):
            raise BadFile(self.path, f"gives '{written}' as its list of classes, which is not there")
        names = listed_names(self.folder, [path])
        if self.values.get("classes", str(len(names))) != str(len(names)):
            raise BadFile(self.path, f"'classes' does not match the {len(names)} names in {files.name(path)}")
        return names

    def folder_names(self) -> dict[int, str]:
        """Where the source is the folder: its own lists of classes, unless it has none or they disagree."""
        if lists := class_lists(self.folder):
            with contextlib.suppress(BadFile):
                return listed_names(self.folder, lists)
        return self.names()

    def folder_lists(self, by_name: Mapping[str, str]) -> dict[str, str]:
        """Where the source is the folder: this file adds the lists whose names do not give their splits."""
        located = {self.paths.locate(written, split): split for split, (written,) in self.paths.written.items()}
        added = {path: split for path, split in located.items() if path and path not in by_name}
        if added:
            was_divided = by_name or any(map(self.folder.split_of, self.folder.images))
            self.folder.report.revise("lists that obj.data names" if was_divided else PREFIXED_SPLITS)
        return {path: split for path, split in by_name.items() if split not in added.values()} | added


class _Candidate(NamedTuple):
    path: str
    stale: str = ""  # the start of the written path, which was dropped to get here
    rest: str = ""


class _SplitPaths:
    """The folders, lists and images of each split, as the file at `path` writes them.

    They are relative to the file's folder, or to `base`. With `from_above`, they may be relative to its parent.
    """

    def __init__(
        self, folder: Folder, path: str, written: Mapping[str, Sequence[str]], base: str = "", from_above: bool = False
    ) -> None:
        self.folder, self.path, self.home, self.written = folder, path, files.parent(path), written
        self.base, self.from_above = base, from_above

    def locate(self, written: str, split: str = "") -> str | None:
        """A start from another machine is dropped, but never so as to arrive at what another split means."""
        rivals = [rival for other, rival in self._likeliest if other != split] if split else []
        return next((found.path for found in self._existing(written) if self._is_plausible(found, rivals)), None)

    @functools.cached_property
    def _likeliest(self) -> list[tuple[str, _Candidate]]:
        places = [(s, path) for s, paths in self.written.items() for path in paths if not _is_image(path)]
        return [(split, found) for split, path in places if (found := next(self._existing(path), None))]

    def _is_plausible(self, found: _Candidate, rivals: Sequence[_Candidate]) -> bool:
        unlike = [rival for rival in rivals if rival.stale != found.stale]
        if not found.stale or _is_image(found.path) or (rivals and not unlike):
            return True
        if found.stale[0] not in "./" and files.is_folder(f"{self.home}/{found.stale}"):
            return False  # the start is right, and the end is wrong
        nameless = set(found.rest.lower().split("/")) <= IMAGE_FOLDERS
        likelier = (rival for rival in unlike if not rival.stale.startswith(f"{found.stale}/"))
        return not any(nameless or _overlap(found.path, rival.path) for rival in likelier)

    def _existing(self, written: str) -> Iterator[_Candidate]:
        exists = self.folder.exists if _is_file(written) else files.exists
        candidates = self._candidates(written.strip().replace("\\", "/"))
        return (found for found in candidates if files.may_follow(found.path, self.home) and exists(found.path))

    def _candidates(self, written: str) -> Iterator[_Candidate]:
        """Where a path may lead, likeliest first. The base is often another machine's, and Roboflow adds a `../`."""
        home, base = self.home, self.base
        if base:
            yield _Candidate(files.join(files.join(home, base), written))
        if written.startswith("../"):
            yield _Candidate(files.join(home, written[3:]), "..", written[3:].strip("/"))
        yield _Candidate(files.join(home, written))
        if base:
            yield _Candidate(files.join(files.join(home, files.name(files.join(home, base))), written))
        parts = written.rstrip("/").split("/")
        for start in range(1, len(parts)):
            stale, rest = "/".join(parts[:start]) or "/", "/".join(parts[start:])
            if split_named(parts[start - 1]) and not any(map(split_named, parts[start:])):
                break  # without its `test`, test/images would be every split's images
            yield _Candidate(files.join(home, rest), stale, rest)
        if self.from_above:
            yield _Candidate(files.join(files.parent(home), written))

    def catalogue(self, names: Mapping[int, str], optional: Collection[str], key_points: bool = False) -> Catalogue:
        """A split that is not there is an error once it is read, unless it is `optional`."""
        members: list[Member] = []
        tops: dict[str, Folder] = {}
        missing: dict[str, Callable[[], list[Entry]]] = {}
        report = self.folder.report
        for split, paths in self.written.items():
            for written in paths:
                path = self.locate(written, split)
                if path and not _is_file(written) and files.is_folder(path):
                    tops.setdefault(path, self.folder.other(path))
                if found := list(self._members(written, path, tops, split)):
                    members += found
                elif split in optional:
                    report.note(f"{self.path} gives '{written}' as its {split} split, but no images are there")
                else:
                    missing[split] = settled(BadFile(self.path, f"no images are at '{written}', its {split} split"))
        images = sorted({image for _, image in members if isinstance(image, str)})
        nearby = self.folder.other(self.home, [*images, *self._text_files_near(images, tops)])
        result = TextLabels(nearby).catalogue(names, members=members, key_points=key_points)
        return replace(result, splits={**result.splits, **missing})

    def _members(self, written: str, path: str | None, tops: Mapping[str, Folder], split: str) -> Iterable[Member]:
        if _is_image(written):
            return [(split, path or broken(written, BadFile(self.path, f"lists '{written}', which is not there")))]
        if path is None:
            return []
        if path in tops:
            return [(split, image) for image in tops[path].images]
        folder = self.folder if path.startswith(f"{self.folder.root}/") else self.folder.other(files.parent(path))
        if self.from_above and not folder.images:
            folder = self._above
        return listed_images(path, split, folder)

    @functools.cached_property
    def _above(self) -> Folder:
        return self.folder.other(files.parent(self.home))

    def _text_files_near(self, images: Sequence[str], tops: Mapping[str, Folder]) -> list[str]:
        """Beside the images, in a label folder beside or inside theirs, or where a part of their path says so.

        The folders of whole splits, the `tops`, are listed already, and their label folders are listed as a whole.
        """
        homes = {home: [home, *_beside(home), *_label_folders(home)] for home in set(map(files.parent, images))}
        places = {place for home, own in homes.items() for place in (*own, *_label_folders(home, any_part=True))}
        trees = [place for top in tops for place in _label_folders(top, any_part=True)]
        listed = tuple(f"{tree}/" for tree in (*tops, *trees))
        others = _folders(place for place in places if not f"{place}/".startswith(listed))
        texts = _text_files([*map(files.walk, _folders(trees)), *map(files.children, others)])
        texts |= {path for top in tops.values() for path in top.having(".txt") if files.parent(path) in places}
        labelled = {files.parent(path) for path in texts if files.name(path).lower() != "classes.txt"}
        bare = [other for home, own in homes.items() if labelled.isdisjoint(own) for other in _respelled(home)]
        texts |= _text_files(map(files.children, _folders(place for home in bare for place in _label_folders(home))))
        if {files.parent(path) for path in texts}.difference(*homes.values()):
            self.folder.report.revise("label folders further from their images")
        return sorted(texts)


def _text_files(listings: Iterable[list[str]]) -> set[str]:
    return {path for paths in listings for path in paths if files.suffix(path) == ".txt"}


def _overlap(first: str, second: str) -> bool:
    return f"{first}/".startswith(f"{second}/") or f"{second}/".startswith(f"{first}/")


def _is_file(path: str) -> bool:
    """Taken for one without asking, which in a bucket costs a request."""
    return _is_image(path) or files.suffix(path) in (".txt", ".names")


def _is_image(path: str) -> bool:
    return files.suffix(path) in IMAGE_SUFFIXES


def _label_folders(home: str, any_part: bool = False) -> list[str]:
    """`home` with a label folder in the stead of its last image folder, or of any one, or else inside it."""
    parts = home.split("/")
    places = [index for index, part in enumerate(parts) if part.lower() in IMAGE_FOLDERS] or [len(parts)]
    places = places if any_part else places[-1:]
    return ["/".join([*parts[:place], word, *parts[place + 1 :]]) for place in places for word in _LABEL_WORDS]


def _beside(home: str) -> list[str]:
    return [f"{files.parent(home)}/{word}" for word in _LABEL_WORDS]


def _respelled(home: str) -> Iterator[str]:
    """`images/valid` for `images/val`, unless that is a folder of other images."""
    parts = home.split("/")
    others = ("/".join([*parts[:i], word, *parts[i + 1 :]]) for i, part in enumerate(parts) for word in spellings(part))
    return (other for other in others if not files.is_folder(other))


def _folders(places: Iterable[str]) -> list[str]:
    """Those that exist. A disk that ignores case answers to both spellings."""
    return list({place.lower(): place for place in sorted(set(places)) if files.is_folder(place)}.values())
