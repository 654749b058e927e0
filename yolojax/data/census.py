"""What a data set holds: counts, box sizes, and images that stand in more than one split."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from yolojax.base.threads import CORES, map_ahead
from yolojax.data.dataset import Dataset
from yolojax.data.related import lookalikes, thumbnail

PERCENTILES = (0, 5, 50, 95, 100)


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
    """Each image that looks the same as one of an earlier split, after that one."""
    members = [(split, sample) for split, dataset in splits.items() for sample in dataset.samples]
    if sum(map(bool, splits.values())) < 2:
        return []
    thumbnails = np.array(list(map_ahead(thumbnail, (sample.picture for _, sample in members), 4 * CORES)))
    twins: dict[int, int] = {}
    for start, end in itertools.pairwise(np.cumsum([len(dataset) for dataset in splits.values()])):
        pairs = lookalikes(thumbnails[:end], among=np.arange(end) < start) if start else np.zeros((0, 2), int)
        twins |= dict(pairs[pairs[:, 0] >= start].tolist())
    return [[{"split": members[at][0], "image": members[at][1].name} for at in pair[::-1]] for pair in twins.items()]
