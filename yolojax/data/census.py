"""What a data set holds: counts, box sizes, and images that stand in more than one split."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from yolojax.data.dataset import Dataset, Sample
from yolojax.prefetch import CORES, map_ahead

PERCENTILES = (0, 5, 50, 95, 100)
THUMBNAIL_SIDE = 16
SAME_WITHIN = 4  # grey levels, in every cell of a thumbnail
HASH_SIDE = 4


def counts(dataset: Dataset) -> dict[str, Any]:
    samples = dataset.samples
    labels = np.concatenate([np.zeros(0, int), *(sample.labels for sample in samples)])
    boxes = np.concatenate([np.zeros((0, 4)), *(sample.boxes for sample in samples)])
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
    spread = np.percentile(sides, PERCENTILES).round(1).tolist() if len(sides) else []
    return {
        "images": len(samples),
        "boxes": len(labels),
        "background_images": sum(not len(sample.labels) for sample in samples),
        "difficult_or_crowd": sum(int((~sample.counted).sum()) for sample in samples),
        "most_boxes_an_image": max((len(sample.labels) for sample in samples), default=0),
        "box_side_percentiles": dict(zip(map(str, PERCENTILES), spread, strict=False)),
        "per_class": dict(
            zip(dataset.classes, np.bincount(labels, minlength=len(dataset.classes)).tolist(), strict=True)
        ),
    }


def duplicates(splits: Mapping[str, Dataset]) -> list[list[dict[str, str]]]:
    """Pairs of images in two splits that look the same, even if one was saved again."""
    members = [(split, sample) for split, dataset in splits.items() for sample in dataset.samples]
    thumbnails = map_ahead(_thumbnail, (sample for _, sample in members), 4 * CORES)
    pairs = []
    alike: dict[bytes, list[tuple[dict[str, str], np.ndarray]]] = defaultdict(list)
    for (split, sample), thumbnail in zip(members, thumbnails, strict=True):
        own, bucket = {"split": split, "image": sample.name}, alike[_hash(thumbnail)]
        for other, theirs in bucket:
            if other["split"] != split and abs(theirs - thumbnail).max() <= SAME_WITHIN:
                pairs.append([other, own])
                break
        bucket.append((own, thumbnail))
    return pairs


def _thumbnail(sample: Sample) -> np.ndarray:
    image = sample.picture.read(at_least=(16 * THUMBNAIL_SIDE,) * 2)
    return cv2.resize(image, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).astype(np.int16)


def _hash(thumbnail: np.ndarray) -> bytes:
    """Which regions are brighter than the whole: coarse, so that saving an image again seldom changes it."""
    regions = thumbnail.reshape(HASH_SIDE, -1, HASH_SIDE, THUMBNAIL_SIDE // HASH_SIDE * 3).mean((1, 3))
    return np.packbits(regions > regions.mean()).tobytes()
