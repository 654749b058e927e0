"""A second opinion on another detector's boxes, as the YOLO paper gave on Fast R-CNN's."""

import numpy as np

from yolojax.metrics.matching import MIN_IOU, best_first, overlaps
from yolojax.objects import Detections


def rescore(theirs: Detections, ours: Detections) -> Detections:
    """Their boxes, each scored (their score + support) / 2.

    A box's support is the largest of our score × IoU, among our boxes of its class with IoU ≥ 0.5, and 0 without one.
    The paper names these two ingredients but gives no formula. Halving keeps scores within 0..1.
    """
    overlap = overlaps(theirs.boxes, ours.boxes)
    agree = np.equal.outer(theirs.labels, ours.labels) & (overlap >= MIN_IOU)
    support = (overlap * ours.scores).max(axis=1, where=agree, initial=0)
    return best_first(Detections(theirs.boxes, (theirs.scores + support) / 2, theirs.labels))
