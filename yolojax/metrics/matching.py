"""Which detections are right, by the rules of VOC and of COCO.

Only the similarity is computed image by image. The few pairs that are at all alike are matched for all images at once.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from yolojax.data.dataset import Dataset, Sample
from yolojax.objects import Detections

RIGHT, WRONG, IGNORED = 1, 0, -1
NEAR_IOU, MIN_IOU = 0.1, 0.5
COCO_IOUS = np.linspace(0.5, 0.95, 10)

Similarity = Callable[[Sample, Detections], Float[np.ndarray, "detections objects"]]
PerPair = Int[np.ndarray, "pairs"]


def corner_and_size(boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "4 n"]:
    """COCO's x, y, width and height, to the decimals that the boxes' type holds for thousands of pixels.

    That restores the very numbers of a COCO file, so an IoU of exactly 0.8 falls on the same side as in pycocotools.
    """
    sized = boxes.T.astype(float, order="C")
    sized[2:] -= sized[:2]
    return sized.round(np.finfo(boxes.dtype).precision - 3, out=sized)


def box_iou(objects: Sample | Detections, found: Detections) -> Float[np.ndarray, "detections objects"]:
    """The IoU of every pair of boxes. Against a crowd, it is the share of the detection that lies inside the crowd."""
    a, b = corner_and_size(found.boxes)[:, None], corner_and_size(objects.boxes)[..., None]
    sides = np.minimum(a[:2] + a[2:], b[:2] + b[2:])
    sides -= np.maximum(a[:2], b[:2])
    shared, area = np.multiply(*np.maximum(sides, 0, out=sides)), a[2] * a[3]
    union = area + b[2] * b[3] - shared
    if isinstance(objects, Sample):
        union[objects.crowd] = area
    return (shared / np.maximum(union, 1e-300)).T


class Comparison:
    """All the detections of a split beside all its objects. Its scores and its analysis can share one.

    Attributes:
        found: The detections by class, then best first, then by the id of their image, as COCO ranks them.
        ranking: Where each of them stood before, image after image.
        class_rows: For each class, its part of `found`.
        images, object_images: The index of the sample that each detection, and each object, is in.
        labels, crowd, counted, areas: Those of the objects, as in `Sample`.
        rows, columns, values: The detection, the object and their similarity, for each pair above `NEAR_IOU`.
        same: Whether the two of a pair are of one class.
    """

    def __init__(self, dataset: Dataset, found: Sequence[Detections], similarity: Similarity = box_iou) -> None:
        images = zip(range(len(dataset)), dataset.samples, found, strict=True)
        indices, samples, found = zip(*sorted(images, key=lambda image: image[1].id), strict=True)
        self.object_images = np.repeat(indices, [len(sample.labels) for sample in samples])
        self.labels, self.crowd, self.counted, self.areas = _joined(samples, "labels", "crowd", "counted", "areas")
        self.object_counts = np.bincount(self.labels[self.counted], minlength=len(dataset.classes))

        pairs, row, column = [], 0, 0
        for sample, each in zip(samples, found, strict=True):
            values = similarity(sample, each).T
            columns, rows = np.divmod(np.flatnonzero(values > NEAR_IOU), len(each))
            pairs.append((rows + row, columns + column, values[columns, rows]))
            row, column = row + len(each), column + len(sample.labels)
        rows, self.columns, self.values = map(np.concatenate, zip(*pairs, strict=True))

        boxes, scores, labels = _joined(found, "boxes", "scores", "labels")
        ends = np.bincount(labels, minlength=len(dataset.classes)).cumsum()
        self.class_rows = [slice(start, end) for start, end in pairwise([0, *ends])]
        self.ranking = np.lexsort((-scores, _narrowed(labels)))
        self.found = Detections(*(field.take(self.ranking, axis=0) for field in (boxes, scores, labels)))
        ranks = np.empty_like(self.ranking)
        ranks[self.ranking] = np.arange(len(ranks))
        self.rows, self.images = ranks[rows], np.repeat(indices, [len(each) for each in found])[self.ranking]
        self.same = self.found.labels[self.rows] == self.labels[self.columns]

    def pairs(self, chosen: Bool[np.ndarray, "_"]) -> tuple[PerPair, PerPair, Float[np.ndarray, "pairs"]]:
        """The rows, columns and values of those chosen pairs that reach `MIN_IOU`."""
        indices = np.flatnonzero(chosen & (self.values >= MIN_IOU))
        return self.rows[indices], self.columns[indices], self.values[indices]

    @cached_property
    def voc_outcomes(self) -> Int[np.ndarray, "n"]:
        """A detection claims the object of its class that it overlaps most, and only the first to claim it is right.

        Claims on a difficult object are ignored, and so is an otherwise wrong detection inside a crowd of its class.
        """
        outcomes, crowd = np.full(len(self.found), WRONG, np.int8), self.crowd[self.columns]
        outcomes[self.pairs(self.same & crowd)[0]] = IGNORED
        rows, columns, values = self.pairs(self.same & ~crowd)
        best = np.flatnonzero(_is_least(-values, rows))
        claims = best[_is_least(columns[best], rows[best])]
        claimants, claimed = rows[claims], columns[claims]
        outcomes[claimants[_is_least(claimants, claimed)]] = RIGHT
        outcomes[claimants[~self.counted[claimed]]] = IGNORED
        return outcomes

    def coco_outcomes(
        self, allowed: Bool[np.ndarray, "n"], counted: Bool[np.ndarray, "ranges objects"]
    ) -> tuple[Int[np.ndarray, "hits"], Int[np.ndarray, "ranges 10 hits"]]:
        """At each of COCO's IoUs, an allowed detection takes the free object of its class that it overlaps most.

        It prefers objects that count in the range of areas, and the later of two equals. A crowd is always free.
        Returns the detections that take an object at all, and their outcomes.
        """
        rows, columns, values = self.pairs(self.same & allowed[self.rows])
        # Each range and IoU has a bit of an integer, so that one pass over the pairs serves them all.
        bits = 1 << np.arange(len(counted) * len(COCO_IOUS)).reshape(len(counted), -1)
        reached = bits.sum(axis=0).cumsum()[np.searchsorted(COCO_IOUS, values, side="right") - 1]
        counts = (bits.sum(axis=1) @ counted)[columns]
        # A detection tries its objects twice: where they count, and then where they don't.
        order = np.tile(np.lexsort((-columns, -values, rows)), 2)
        tries = np.argsort(rows[order], kind="stable")
        second, order = tries >= len(rows), order[tries]
        rows, columns, counts = rows[order], columns[order], counts[order]
        wanted = reached[order] & np.where(second, ~counts, counts)
        turns = places_in_groups(self.object_images[columns], self.labels[columns])
        won = greedy_matches(rows, np.where(self.crowd[columns], len(self.crowd) + order, columns), turns, wanted)

        hits, hit = np.unique(rows[won > 0], return_inverse=True)
        taken = np.zeros((2, len(hits)), int)
        np.add.at(taken, (second[won > 0].astype(int), hit), won[won > 0])
        right, ignored = ((each & bits[..., None]) > 0 for each in taken)
        return hits, right * np.int8(RIGHT) + ignored * np.int8(IGNORED)


def greedy_matches(rows: PerPair, columns: PerPair, turns: PerPair, wanted: PerPair) -> PerPair:
    """Each pair in turn wins those of its wanted bits that no earlier pair with its row or its column has won.

    Pairs that have the same turn are handled at once, so they must share no row or column.
    """
    matched, taken = np.zeros(rows.max(initial=0) + 1, int), np.zeros(columns.max(initial=0) + 1, int)
    won = np.zeros_like(wanted)
    for turn in rows_by_value(turns):
        row, column = rows[turn], columns[turn]
        won[turn] = wanted[turn] & ~(matched[row] | taken[column])
        matched[row] |= won[turn]
        taken[column] |= won[turn]
    return won


def places_in_groups(*keys: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """For each position, how many earlier ones have all the same keys."""
    keys = tuple(map(_narrowed, keys))
    order, places = np.lexsort(keys), np.arange(len(keys[0]))
    starts = np.any([np.diff(key[order], prepend=key[:1]) != 0 for key in keys], axis=0)
    places[order] = places - np.maximum.accumulate(places * starts)
    return places


def rows_by_value(values: Int[np.ndarray, "n"], limit: int = 0) -> list[Int[np.ndarray, "_"]]:
    """For each whole number, at least up to the limit, where it occurs in `values`, in order."""
    return np.split(np.argsort(_narrowed(values), kind="stable"), np.bincount(values, minlength=limit).cumsum()[:-1])


def _is_least(values: Shaped[np.ndarray, "n"], groups: Int[np.ndarray, "n"]) -> Bool[np.ndarray, "n"]:
    least = np.full(groups.max(initial=0) + 1, values.max(initial=0))
    np.minimum.at(least, groups, values)
    return values == least[groups]


def _narrowed(values: Int[np.ndarray, "n"]) -> Int[np.ndarray, "n"]:
    """NumPy sorts integers of up to 16 bits in linear time."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def _joined(parts: Sequence[Sample] | Sequence[Detections], *fields: str) -> list[np.ndarray]:
    return [np.concatenate([getattr(part, field) for part in parts]) for field in fields]
