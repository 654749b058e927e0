"""Changing a data set's list of classes. Classes are matched by name."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from yolojax.base.errors import UserError
from yolojax.data.dataset import Dataset, Sample

# What results files call COCO's 80 classes, which others number 0 to 79.
COCO_IDS = tuple(id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))


def with_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Only these classes, in this order. Images left without objects stay as background, except in classification."""
    for name in names:
        if name not in dataset.classes:
            raise UserError(f"the data has no class '{name}'; its classes are {', '.join(dataset.classes)}")
    return _reindexed(dataset, tuple(dict.fromkeys(names)))


def relabelled(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """Labels that index `classes`, such as a model's. The data set's other classes follow them."""
    return _reindexed(dataset, (*classes, *(name for name in dataset.classes if name not in classes)))


def _reindexed(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    if classes == dataset.classes:
        return dataset
    new_labels = np.array([classes.index(name) if name in classes else -1 for name in dataset.classes], np.int32)
    samples = (with_labels(sample, new_labels[sample.labels]) for sample in dataset.samples)
    known_ids = dict(zip(dataset.classes, dataset.category_ids, strict=True))
    free_ids = itertools.count(max(dataset.category_ids, default=-1) + 1)
    return replace(
        dataset,
        classes=classes,
        category_ids=tuple(known_ids[name] if name in known_ids else next(free_ids) for name in classes),
        samples=tuple(sample for sample in samples if len(sample.labels) or not dataset.whole_image),
    )


def with_labels(sample: Sample, labels: Int[np.ndarray, "n"]) -> Sample:
    """Objects labelled -1 go."""
    keep = labels >= 0
    kept = {field: getattr(sample, field)[keep] for field in ("boxes", "difficult", "crowd", "areas")}
    return replace(sample, labels=labels[keep], **kept)
