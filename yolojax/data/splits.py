"""Which images serve for a split that a data set lacks, down to choosing the fifth that validates."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.base.threads import CORES, map_ahead
from yolojax.data import related
from yolojax.data.dataset import Picture, Sample
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, canonical, settled
from yolojax.data.problems import PREFIXED_SPLITS, Report
from yolojax.data.related import Group

SHARE, LEAST_SHARE, MOST_SHARE = 0.2, 0.18, 0.22
MOST_COMPARED = 5_000  # images; a larger set would take too long to decode, so its copies go by name and content
BLOCKS = 5  # that a lone video is cut into

Mask = Bool[np.ndarray, "n"]


class Division(NamedTuple):
    """Where the line between training and validation was drawn. A run keeps it, so as to resume with the same one."""

    held_out: Mask | None = None  # None where the data has its own split, and in runs that went by names alone
    pooled: bool | None = False  # the data's own splits are not heeded; None: if their folders have a prefix

    def recalled(self, names: Sequence[str]) -> Mask:
        known = self.held_out is not None and len(self.held_out) == len(names)
        return self.held_out if known else by_name(names)  # type: ignore[return-value]


def divided[T](items: Sequence[T], held_out: Mask) -> tuple[list[T], list[T]]:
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

    threaded = bool(decode) or any(files.is_remote(entry.location) for entry in entries[:1])
    return files.map_over(attempt, entries, threaded)


class Splits:
    """A catalogue's images by split, with stand-ins for the splits that it lacks."""

    def __init__(self, source: str, catalogue: Catalogue, report: Report, earlier: Division | None = None) -> None:
        self.source, self.catalogue, self.report, self._earlier = source, catalogue, report, earlier
        self._listed = dict(catalogue.splits)
        pooled = earlier.pooled if earlier else False
        if pooled is None:
            pooled = PREFIXED_SPLITS in report.revisions
        self.division = Division(pooled=pooled)
        if pooled:
            parts = [listing() for listing in self._listed.values()]
            parts.sort(key=lambda part: [entry.location for entry in part[:1]])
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
            thumbnail: Callable = functools.cache(_thumbnail_or_blank)
            results = read_all(entries, thumbnail if len(entries) <= MOST_COMPARED else None)
            held_out = by_group(names, [each if isinstance(each, Sample) else None for each in results], thumbnail)
            entries = [entry._replace(read=settled(each)) for entry, each in zip(entries, results, strict=True)]
        self.division = self.division._replace(held_out=held_out)
        train, val = divided(entries, held_out)
        share = f"{len(val):,} of {len(train) + len(val):,} images"
        self.report.note(f"{self.source} has no validation split, so a fixed fifth is held out: {share}")
        return train, val

    def _trainval_less_val(self) -> list[Entry]:
        val = {entry.location for entry in self._listed.get("val", list)()}
        return [entry for entry in self._listed["trainval"]() if entry.location not in val]


def _thumbnail_or_blank(picture: Picture | None) -> UInt8[np.ndarray, "cells"]:
    """Takes the stamp too, while the file is at hand. Damage is reported where the image's split is read."""
    with contextlib.suppress(BadFile):
        if picture and picture.stamp():
            return related.thumbnail(picture)
    return np.zeros(related.SIDE**2 * 3, np.uint8)


def by_name(names: Sequence[str]) -> Mask:
    """Each image on its own. The hash of its name decides, so adding images moves none."""
    return _choose(_draws(names), np.arange(len(names)))


def by_group(names: Sequence[str], samples: Sequence[Sample | None], thumbnail: Callable | None = None) -> Mask:
    """As `by_name`, but related images stay together. A broken image has no sample. `thumbnail` may have a cache."""
    cached: Callable = thumbnail or functools.cache(_thumbnail_or_blank)
    pictures = [sample.picture if sample else None for sample in samples]

    def look(positions: Sequence[int]) -> np.ndarray:
        return np.array(list(map_ahead(cached, (pictures[at] for at in positions), 4 * CORES)))

    originals, draws = list(map(related.original_name, names)), _draws(names)
    same_looks = related.looking_the_same(look(range(len(names)))) if len(names) <= MOST_COMPARED else []
    videos = related.videos(originals, look)
    ties = [
        [block.tolist() for frames in videos for block in np.array_split(frames, min(BLOCKS, len(frames)))],
        related.sharing(originals),
        related.sharing(list(map(_stamp, pictures))),
        videos + same_looks,
    ]
    # Where nearly all images hang together, as in a lone video, the last kind of tie has to go.
    while np.bincount(groups := _joined(len(names), ties)).max() > (1 - LEAST_SHARE / 2) * len(names):
        ties.pop()
    held = _choose(draws, groups)
    labelled = np.array([sample is not None and sample.counted.any() for sample in samples])
    if labelled.any() and len(np.unique(groups[labelled])) > 1 and len(np.unique(held[labelled])) == 1:
        crossing = min(np.unique(groups[labelled]), key=np.bincount(groups).__getitem__)  # each side needs an object
        held ^= groups == crossing
    return held


def _stamp(picture: Picture | None) -> str | None:
    with contextlib.suppress(BadFile):
        return picture.stamp() if picture else None
    return None


def _draws(names: Sequence[str]) -> Float[np.ndarray, "n"]:
    if len(names) < 2:
        raise UserError(f"training and validation need at least two images, and the data has {len(names)}")
    digests = (hashlib.sha256(files.stem(name).encode(errors="replace")).digest() for name in names)
    return np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])


def _joined(count: int, ties: Sequence[list[Group]]) -> Int[np.ndarray, "n"]:
    """For each image, the first of those that ties connect it with."""
    first = list(range(count))

    def root(position: int) -> int:
        while first[position] != position:
            first[position] = position = first[first[position]]
        return position

    for group in (group for kind in ties for group in kind):
        roots = set(map(root, group))
        lowest = min(roots)
        for other in roots:
            first[other] = lowest
    return np.array(list(map(root, range(count))))


def _choose(draws: Float[np.ndarray, "n"], groups: Int[np.ndarray, "n"]) -> Mask:
    """The groups whose first image drew under a fifth.

    Only where chance would put the share outside 18 to 22%, as in small sets, does the line shift to keep it inside.
    """
    fewest, most = max(round(LEAST_SHARE * len(draws)), 1), math.ceil(MOST_SHARE * len(draws))
    wanted = min(max(int((draws[groups] < SHARE).sum()), fewest), most)
    firsts, sizes = np.unique(groups, return_counts=True)
    chosen, count, too_large = [], 0, []
    for _, first, size in sorted(zip(draws[firsts].tolist(), firsts.tolist(), sizes.tolist(), strict=True)):
        if count >= wanted:
            break
        if count + size <= most:
            chosen.append(first)
            count += size
        else:
            too_large.append((size, first))
    if count < fewest / 2:  # as with three videos: a third is better than next to nothing
        chosen.append(min(too_large, key=lambda group: group[0])[1])
    return np.isin(groups, chosen)
