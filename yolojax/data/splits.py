"""Which images serve for a split that a data set lacks."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data import hold_out
from yolojax.data.dataset import Picture, Sample
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, failing
from yolojax.data.formats.split_names import canonical
from yolojax.data.hold_out import Mask
from yolojax.data.problems import PREFIXED_SPLITS, Report

T = TypeVar("T")


class Division(NamedTuple):
    """Where the line between training and validation was drawn. A run keeps it, so as to resume with the same one."""

    held_out: Mask | None = None  # None where the data has its own split, and in runs that went by names alone
    pooled: bool | None = False  # the data's own splits are not heeded; None: if their folders have a prefix

    def recalled(self, names: Sequence[str]) -> Mask:
        known = self.held_out is not None and len(self.held_out) == len(names)
        return self.held_out if known else hold_out.by_name(names)  # type: ignore[return-value]


def divided(items: Sequence[T], held_out: Mask) -> tuple[list[T], list[T]]:
    train, val = ([item for item, held in zip(items, held_out, strict=True) if held == side] for side in (False, True))
    return train, val


def read_all(entries: Sequence[Entry], decode: Callable[[Picture], object] | None = None) -> list[Sample | BadFile]:
    """`decode` is called on each image while its file is at hand, and may find it broken."""

    def attempt(entry: Entry) -> Sample | BadFile:
        try:
            if decode is None:
                return entry.read()
            with files.fetching_once():
                decode((sample := entry.read()).picture)
            return sample
        except BadFile as error:
            return error

    return files.map_over(
        attempt, entries, bool(decode) or any(files.is_remote(entry.location) for entry in entries[:1])
    )


class Splits:
    """A catalogue's images by split, with stand-ins for the splits that it lacks."""

    def __init__(self, source: str, catalogue: Catalogue, report: Report, earlier: Division | None = None) -> None:
        self.source, self.catalogue, self.report, self._earlier = source, catalogue, report, earlier
        self._listed = dict(catalogue.splits)
        pooled = earlier is not None and (
            PREFIXED_SPLITS in report.revisions if earlier.pooled is None else earlier.pooled
        )
        self.division = Division(pooled=pooled)
        if pooled:
            parts = sorted(
                (listing() for listing in self._listed.values()), key=lambda part: [e.location for e in part[:1]]
            )
            self._listed = {UNSPLIT: [entry for part in parts for entry in part].copy}
        if UNSPLIT in self._listed and not {"train", "trainval"} & self._listed.keys():
            self._listed["train"] = self._listed.pop(UNSPLIT)
        elif UNSPLIT in self._listed:
            for entry in self._listed.pop(UNSPLIT)():
                report.count("images in no split, left out", entry.location)
        if "trainval" in self._listed and "train" not in self._listed:
            self._listed["train"] = self._trainval_less_val

    @property
    def undivided(self) -> bool:
        """Whether the source draws no line between training and evaluation."""
        return len(self._listed.keys() - {"trainval"}) == 1

    def names(self) -> list[str]:
        """Every split there is, less `trainval`, which repeats two others."""
        names = self._listed.keys() - {"trainval"} | ({"val"} if self.holds_out else set())
        return sorted(names, key=lambda name: (name != "train", name != "val", name))

    def everything(self) -> list[Entry]:
        return [entry for split, listing in self._listed.items() if split != "trainval" for entry in listing()]

    def entries(self, split: str) -> list[Entry]:
        if "+" in split:
            return [entry for part in split.split("+") for entry in self.entries(part.strip())]
        split = canonical(split)
        if self.holds_out and split in ("train", "val"):
            return self._held_out[split == "val"]
        if split in self._listed:
            return self._listed[split]()
        if split == "val" and "test" in self._listed:
            self.report.note(f"{self.source} has no validation split, so its test split serves")
            return self._listed["test"]()
        if split == "trainval" and "train" in self._listed:
            return [entry for part in ("train", "val") if part in self._listed for entry in self._listed[part]()]
        raise UserError(f"{self.source} has no split '{split}'; it has {', '.join(self.names())}")

    def category_ids(self, split: str) -> tuple[int, ...]:
        """As the file numbers them that lists this split's images."""
        own, split = self.catalogue.split_category_ids, canonical(split)
        listing = split if split in self._listed else "train" if self.holds_out else "test"
        return own.get(listing, self.catalogue.category_ids)

    @property
    def holds_out(self) -> bool:
        return "train" in self._listed and not {"val", "test"} & self._listed.keys()

    @functools.cached_property
    def _held_out(self) -> tuple[list[Entry], list[Entry]]:
        entries = self._listed["train"]()
        names = [entry.name for entry in entries]
        if self._earlier:
            held_out = self._earlier.recalled(names)
        else:
            looks = hold_out.Looks()
            results = read_all(entries, looks.take if len(entries) <= hold_out.MOST_COMPARED else None)
            held_out = hold_out.by_group(names, [each if isinstance(each, Sample) else None for each in results], looks)
            entries = list(map(_already_read, entries, results))
        self.division = self.division._replace(held_out=held_out)
        train, val = divided(entries, held_out)
        share = f"{len(val):,} of {len(train) + len(val):,} images"
        self.report.note(f"{self.source} has no validation split, so a fixed fifth is held out: {share}")
        return train, val

    def _trainval_less_val(self) -> list[Entry]:
        val = {entry.location for entry in self._listed.get("val", list)()}
        return [entry for entry in self._listed["trainval"]() if entry.location not in val]


def _already_read(entry: Entry, result: Sample | BadFile) -> Entry:
    return entry._replace(read=failing(result) if isinstance(result, BadFile) else lambda: result)
