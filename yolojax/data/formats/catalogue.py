"""What a reader hands over: the classes and splits under their usual names, and a way to read each split's images."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample

UNSPLIT = ""

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_FILLERS = {"obj", "data", "set", "img", "imgs", "images", "labels", "annotations"}


class Entry(NamedTuple):
    """An image that is listed, but not yet looked at."""

    name: str  # stays the same when the data set is moved
    location: str  # the same whichever source or split lists the image
    read: Callable[[], Sample]  # may raise BadFile


@dataclass(frozen=True)
class Catalogue:
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]
    splits: Mapping[str, Callable[[], list[Entry]]]
    whole_image: bool = False
    split_category_ids: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # where a split has its own


def broken(name: str, error: BadFile) -> Entry:
    """An entry whose fault counts only if its split is read."""
    return Entry(name, f"{error.problem.file}:{name}", settled(error))


def settled[Item](result: Item | BadFile) -> Callable[[], Item]:
    """Stands in for reading, where the result or the fault is known already."""

    def give() -> Item:
        if isinstance(result, BadFile):
            raise result
        return result

    return give


def by_split(entries: Iterable[tuple[str, Entry]]) -> dict[str, Callable[[], list[Entry]]]:
    splits = defaultdict(list)
    for split, entry in entries:
        splits[split].append(entry)
    return {split: members.copy for split, members in splits.items()}


@functools.lru_cache(maxsize=4096)
def class_name(written: str) -> str:
    """The same for names that look the same, whatever their spaces and however their accents are stored."""
    return " ".join(unicodedata.normalize("NFC", written).split())


def distinct(names: Mapping[int, str]) -> dict[int, str]:
    """Classes are matched by name, so two that share one are told apart by their ids."""
    names = {id_: class_name(name) for id_, name in names.items()}
    uses = Counter(names.values())
    return {id_: name if uses[name] == 1 else f"{name} ({id_})" for id_, name in sorted(names.items())}


def canonical(split: str) -> str:
    return _SPELLINGS.get(split.lower(), split)


def spellings(name: str) -> list[str]:
    """Other names for the split that `name` is, if it is one."""
    return [other for other, split in _SPELLINGS.items() if split == canonical(name) and other != name]


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str:
    """The split that a folder's or a list's name stands for: `valid`, `val2017`, `obj_train_data`; not `test tubes`."""
    words = [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in _FILLERS]
    return _SPELLINGS.get(words[0], UNSPLIT) if len(words) == 1 else UNSPLIT


def is_bare_split(stem: str) -> bool:
    """Whether a file is named for a split, as `val.txt` is. `test_7.txt` is more likely named for an image."""
    return stem.isalpha() and bool(split_named(stem))


def split_mentioned(name: str) -> str:
    """The one split that a name such as `instances_val2017` mentions."""
    splits = {_SPELLINGS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPELLINGS}
    return splits.pop() if len(splits) == 1 else UNSPLIT


@functools.lru_cache(maxsize=4096)
def split_of_folder(root: str, folder: str) -> str:
    """The first split named on the way down from `root`."""
    inside = folder.removeprefix(root) if f"{folder}/".startswith(f"{root}/") else ""
    return next(filter(None, map(split_named, inside.split("/"))), UNSPLIT)


def prefixed_splits(folders: Iterable[str]) -> dict[str, str]:
    """The splits of folders such as `cars_train` and `cars_val`. Without such a sibling, `bullet_train` is none."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folder in folders:
        parent, _, name = folder.rpartition("/")
        words = re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
        if places := [index for index, word in enumerate(words) if word in _SPELLINGS]:
            before, word, after = words[: places[-1]], words[places[-1]], words[places[-1] + 1 :]
            families[(parent, *(before or ["", *after]))][folder] = _SPELLINGS[word]
    divided = [family for family in families.values() if {"train"} < set(family.values())]
    return {folder: split for family in divided for folder, split in family.items()}
