"""Images that must not fall on both sides of a split: copies of one photograph, and the frames of one video.

Images are given in one order, and a group is a list of their positions.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Int, UInt8

from yolojax.base import files
from yolojax.data.dataset import Picture
from yolojax.data.formats.folder import grouped

Thumbnails = UInt8[np.ndarray, "n cells"]
Group = list[int]
Look = Callable[[Sequence[int]], Thumbnails]  # of these images

SIDE = 16  # of a thumbnail
SAME_WITHIN = 8  # grey levels, in every cell
SAME_ON_AVERAGE = 1.5
ORDERINGS = 16
SHORTEST_VIDEO = 8  # frames, where only their looks tell
PROBES = 16  # places where a series of numbered images is looked at
MOST_SERIES = 300  # of those, the longest are looked at
LEAST_CONTRAST = 16  # grey levels; blank images look alike without being copies

# What Roboflow, augmentation scripts and file managers add to a name. Not `(2)`: Windows numbers any photos so.
_COPY = re.compile(
    r"^copy of |([_.](jpe?g|png|bmp|webp|tiff?))?\.rf\.\w+$|( -)? copy( \(?\d+\)?)?$"
    r"|[_-]((aug|augmented|[hv]?flip|flipped|mirrored|rotated)([_-]?\d\d?)?|rot(ated)?[_-]?(90|180|270))$"
)
_VIDEO = re.compile(r"(frames?|[_.](mp4|mov|avi|mkv|webm|m4v))[\W_]*$")  # just before the number


def thumbnail(picture: Picture) -> UInt8[np.ndarray, "cells"]:
    image = picture.read(at_least=(16 * SIDE,) * 2)
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).ravel()


def lookalikes(thumbnails: Thumbnails, among: Bool[np.ndarray, "n"]) -> Int[np.ndarray, "pairs 2"]:
    """Pairs of an image and one of `among` that looks the same, even if it was resized or saved again.

    The images are sorted by their sides of 64 random planes, which puts copies next to each other. Each is compared
    with its two neighbours only, in several such orders.
    """
    count, cells = thumbnails.shape
    planes = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (cells, ORDERINGS * 64))
    centre = thumbnails.mean(0).round().astype(np.float32)  # whole numbers, so that every machine agrees
    parts = np.array_split(thumbnails, -(-count // 4096))
    sides = np.concatenate([np.packbits((part - centre) @ planes > 0, axis=1) for part in parts]).view(">u8")
    pairs, places = [], np.arange(count)
    for order in sides.T.argsort(kind="stable"):
        for row in (order, order[::-1]):
            previous = np.maximum.accumulate(np.where(among[row], places, -1))[:-1]
            own, other = row[1:][previous >= 0], row[previous[previous >= 0]]
            pairs.append(np.column_stack([own, other])[_same(thumbnails[own], thumbnails[other])])
    return np.unique(np.concatenate(pairs), axis=0)


def _same(first: Thumbnails, second: Thumbnails) -> Bool[np.ndarray, "n"]:
    difference = np.maximum(first, second) - np.minimum(first, second)
    same = difference.max(1) <= SAME_WITHIN
    same[same] = difference[same].mean(1) <= SAME_ON_AVERAGE
    return same


def original_name(name: str) -> str:
    """The photograph that a file is a copy of, as far as its name tells."""
    stem, changes = files.stem(name).lower(), 1
    while changes:
        stem, changes = _COPY.subn("", stem)
    return f"{files.parent(name)}/{stem}"


def sharing(keys: Sequence[Hashable | None]) -> list[Group]:
    """Those with the same key. None is no key."""
    groups = grouped(range(len(keys)), keys.__getitem__)
    return [group for key, group in groups.items() if key is not None and len(group) > 1]


def looking_the_same(thumbnails: Thumbnails) -> list[Group]:
    has_contrast = np.ptp(thumbnails.reshape(len(thumbnails), -1, 3), axis=1).max(1) >= LEAST_CONTRAST
    return lookalikes(thumbnails, among=has_contrast).tolist()


def videos(original_names: Sequence[str], look: Look) -> list[Group]:
    """Each video's frames in order, with one copy of each. A numbered series is one if its names or pictures say so."""
    series: dict[str, dict[int, int]] = defaultdict(dict)
    for position, name in enumerate(original_names):
        start = name.rstrip("0123456789")
        if 0 < len(name) - len(start) < 20:
            series[start].setdefault(int(name[len(start) :]), position)
    named: list[Group] = []
    others: list[Group] = []
    for start, frames in series.items():
        (named if _VIDEO.search(start.lower()) else others).append([frames[number] for number in sorted(frames)])
    longest = sorted(others, key=len, reverse=True)[:MOST_SERIES]
    return named + [frames for frames in longest if len(frames) >= SHORTEST_VIDEO and _flows(frames, look)]


def _flows(series: Group, look: Look) -> bool:
    """Whether most images resemble the next one, and much more than they do a distant one."""
    places = np.unique(np.linspace(0, len(series) - 2, PROBES).astype(int))
    own, following = (look([series[place + step] for place in places]).astype(float) for step in (0, 1))
    distant = np.roll(own, len(own) // 2, axis=0)
    near, far = (np.abs(own - other).mean(1) for other in (following, distant))
    contrast = own.reshape(len(own), -1, 3).std(1).mean(1)
    return bool(np.median(near - contrast / 3) < 0 and np.median(near) < 0.6 * np.median(far))
