"""Labels and detections made in memory."""

from dataclasses import dataclass

import numpy as np

from yolojax.data.dataset import Dataset, Sample
from yolojax.objects import Detections

SIDE = 400


@dataclass
class Grey:
    """A picture that always comes back at half size, as a reader's may."""

    def read(self, at_least=None):
        return np.full((SIDE // 2, SIDE // 2, 3), 128, np.uint8)


def sample(boxes, labels, *, id=1, difficult=False, crowd=False):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    flags = [np.broadcast_to(np.array(flag, bool), len(boxes)) for flag in (difficult, crowd)]
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    return Sample(f"{id}.jpg", id, Grey(), SIDE, SIDE, boxes, np.array(labels, np.int32), *flags, areas)


def detections(boxes=(), scores=(), labels=()):
    return Detections(np.array(boxes, np.float32).reshape(-1, 4), np.array(scores, float), np.array(labels, np.int32))


def dataset(classes, *samples):
    return Dataset(tuple(classes), tuple(3 * label + 1 for label in range(len(classes))), samples)


def random_scenes(seed, *, images=12, classes=4, most_objects=12, most_found=40, difficult=0.0):
    """Whole-pixel boxes and two-digit scores, so that overlaps and scores tie. Ids are out of order."""
    rng = np.random.default_rng(seed)
    samples, found = [], []
    for id in rng.permutation(images).tolist():
        count = rng.integers(most_objects + 1)
        corners = rng.integers(0, 8, (count + 3, 2)) * 10
        boxes = np.hstack([corners, corners + rng.choice([20, 40, 80, 90, 120], (count + 3, 2))])
        labels = rng.integers(classes, size=count + 3)
        flags = {"difficult": rng.random(count) < difficult, "crowd": rng.random(count) < 0.1}
        samples.append(sample(boxes[:count], labels[:count], id=id, **flags))

        picks = rng.integers(count + 3, size=rng.integers(most_found + 1))
        guesses = np.where(rng.random(len(picks)) < 0.7, labels[picks], rng.integers(classes, size=len(picks)))
        scores = np.sort(rng.integers(1, 100, len(picks)))[::-1] / 100
        found.append(detections(boxes[picks] + rng.integers(-1, 2, (len(picks), 4)) * 5, scores, guesses))
    return dataset([f"class {label}" for label in range(classes)], *samples), found
