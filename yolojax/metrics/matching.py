"""Which of an image's detections are right, by the rules of VOC and of COCO."""

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.data.dataset import Sample
from yolojax.objects import Detections

RIGHT, WRONG, IGNORED = 1, 0, -1
MIN_IOU = 0.5
COCO_IOUS = np.linspace(0.5, 0.95, 10)


def best_first(found: Detections) -> Detections:
    return found[np.argsort(-found.scores, kind="stable")]


def areas(boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n"]:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def overlaps(
    boxes: Float[np.ndarray, "n 4"], others: Float[np.ndarray, "m 4"], crowd: Bool[np.ndarray, "m"] | bool = False
) -> Float[np.ndarray, "n m"]:
    """The IoU of every pair. Against a crowd, it is the share of the box that lies inside the crowd."""
    a, b = boxes.astype(float), others.astype(float)
    width = np.minimum.outer(a[:, 2], b[:, 2]) - np.maximum.outer(a[:, 0], b[:, 0])
    height = np.minimum.outer(a[:, 3], b[:, 3]) - np.maximum.outer(a[:, 1], b[:, 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    union = areas(a)[:, None] + np.where(crowd, 0, areas(b) - shared)
    return shared / np.where(union > 0, union, 1)


def same_class_overlaps(sample: Sample, found: Detections) -> Float[np.ndarray, "n m"]:
    return overlaps(found.boxes, sample.boxes, sample.crowd) * np.equal.outer(found.labels, sample.labels)


def voc_outcomes(sample: Sample, found: Detections) -> Int[np.ndarray, "n"]:
    """A detection claims the object of its class that it overlaps most, and only the first to claim it is right.

    Claims on a difficult object are ignored, and so is an otherwise wrong detection inside a crowd of its class.
    """
    outcomes = np.full(len(found), WRONG, np.int8)
    if not len(sample.labels):
        return outcomes
    overlap = same_class_overlaps(sample, found)
    outcomes[(overlap[:, sample.crowd] >= MIN_IOU).any(axis=1)] = IGNORED
    overlap[:, sample.crowd] = 0
    claimants = np.flatnonzero(overlap.max(axis=1) >= MIN_IOU)
    claimed = overlap[claimants].argmax(axis=1)
    outcomes[claimants[np.unique(claimed, return_index=True)[1]]] = RIGHT
    outcomes[claimants[sample.difficult[claimed]]] = IGNORED
    return outcomes


def coco_outcomes(sample: Sample, found: Detections, limit: int) -> Int[np.ndarray, "n 10"]:
    """At each of COCO's IoUs, a detection takes the free object of its class that it overlaps most.

    It prefers objects that count, and the later of two equals. A crowd is always free. Only the best `limit` of a
    class count.
    """
    overlap = same_class_overlaps(sample, found)
    ignored, crowd = ~sample.counted, sample.crowd.tolist()
    rows, columns = np.nonzero(overlap >= MIN_IOU)
    order = np.lexsort((-columns, -overlap[rows, columns], ignored[columns], rows))
    rows, columns = rows[order], columns[order]

    # A set of IoU thresholds is the bits of an integer, so that one pass over the pairs serves all ten.
    reached = (1 << np.searchsorted(COCO_IOUS, overlap[rows, columns], side="right")) - 1
    matched, taken, won = [0] * len(found), [0] * len(crowd), []
    for row, column, thresholds in zip(rows.tolist(), columns.tolist(), reached.tolist(), strict=True):
        won.append(thresholds & ~matched[row] & ~taken[column])
        matched[row] |= won[-1]
        taken[column] |= 0 if crowd[column] else won[-1]

    pairs, levels = np.nonzero(np.array(won, int)[:, None] >> np.arange(len(COCO_IOUS)) & 1)
    outcomes = np.full((len(found), len(COCO_IOUS)), WRONG, np.int8)
    outcomes[rows[pairs], levels] = np.where(ignored[columns[pairs]], IGNORED, RIGHT)
    for label in np.flatnonzero(np.bincount(found.labels) > limit):
        outcomes[np.flatnonzero(found.labels == label)[limit:]] = IGNORED
    return outcomes
