"""Choosing the fifth of a data set that validates, where it has no split for that."""

import contextlib
import hashlib
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.base.threads import CORES, map_ahead
from yolojax.data import related
from yolojax.data.dataset import Picture, Sample
from yolojax.data.lookalikes import SIDE, thumbnail
from yolojax.data.related import Group

SHARE, LEAST_SHARE, MOST_SHARE = 0.2, 0.18, 0.22
MOST_COMPARED = 5_000  # images; a larger set would take too long to decode, so its copies go by name and content
BLOCKS = 5  # that a lone video is cut into

Mask = Bool[np.ndarray, "n"]


class Looks:
    """Each picture's thumbnail and stamp, made once. Damage is reported elsewhere, where the image's split is read."""

    def __init__(self) -> None:
        self._thumbnails: dict[int, np.ndarray] = {}

    def take(self, picture: Picture | None) -> UInt8[np.ndarray, "cells"]:
        if id(picture) not in self._thumbnails:
            self._thumbnails[id(picture)] = np.zeros(SIDE * SIDE * 3, np.uint8)
            with contextlib.suppress(BadFile):
                if _stamp(picture) and picture:
                    self._thumbnails[id(picture)] = thumbnail(picture)
        return self._thumbnails[id(picture)]


def by_name(names: Sequence[str]) -> Mask:
    """Each image on its own. The hash of its name decides, so adding images moves none."""
    return _choose(_draws(names), np.arange(len(names)))


def by_group(names: Sequence[str], samples: Sequence[Sample | None], looks: Looks) -> Mask:
    """As `by_name`, but related images stay together. A broken image has no sample."""
    pictures = [sample.picture if sample else None for sample in samples]

    def look(positions: Sequence[int]) -> np.ndarray:
        return np.array(list(map_ahead(looks.take, (pictures[at] for at in positions), 4 * CORES)))

    originals, draws = list(map(related.original_name, names)), _draws(names)
    same_looks = related.looking_the_same(look(range(len(names)))) if len(names) <= MOST_COMPARED else []
    videos = related.videos(originals, look)
    ties = [
        [block.tolist() for frames in videos for block in np.array_split(frames, min(BLOCKS, len(frames)))],
        related.sharing(originals),
        related.sharing(map(_stamp, pictures)),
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
