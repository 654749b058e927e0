"""What a reader hands over: the classes, and for each split a way to list and read its images."""

import functools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample

UNSPLIT = ""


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
    return Entry(name, f"{error.problem.file}:{name}", failing(error))


def failing(error: BadFile) -> Callable[[], NoReturn]:
    def fail() -> NoReturn:
        raise error

    return fail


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
