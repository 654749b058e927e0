"""Images that must not fall on both sides of a split: copies of one photograph, and the frames of one video.

Each function takes the images in one order, and returns groups of their positions.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from yolojax.base import files
from yolojax.data.lookalikes import Thumbnails, lookalikes

Group = list[int]
Look = Callable[[Sequence[int]], Thumbnails]  # of these images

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


def original_name(name: str) -> str:
    """The photograph that a file is a copy of, as far as its name tells."""
    stem, changes = files.stem(name).lower(), 1
    while changes:
        stem, changes = _COPY.subn("", stem)
    return f"{files.parent(name)}/{stem}"


def sharing(keys: Iterable[Hashable | None]) -> list[Group]:
    """Those with the same key. None is no key."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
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
