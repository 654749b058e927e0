"""The shapes benchmark: small drawn scenes, on which the whole method trains in seconds."""

import functools

import cv2
import numpy as np

from yolojax.data.dataset import Dataset, Sample
from yolojax.data.formats.catalogue import Catalogue, Entry, settled
from yolojax.data.images import ImageArray

SIDE = 64
FLOCK_SIDE = 18  # so close together that objects share a cell of 8 pixels
CLASSES = ("circle", "square", "triangle")
SCENES = {"train": 4096, "val": 512, "test": 512}
LEAST_CONTRAST = 80  # between an object and the canvas, in some channel


def scenes(split: str, dense: bool) -> Dataset:
    """One to three large objects a scene, or a flock of four to six tiny ones. No scene is in two splits."""
    rng = np.random.default_rng([list(SCENES).index(split), dense])
    samples = tuple(_scene(rng, dense, f"{split}-{index}", index) for index in range(SCENES[split]))
    return Dataset(CLASSES, tuple(range(len(CLASSES))), samples)


def catalogue(dense: bool) -> Catalogue:
    @functools.cache
    def entries(split: str) -> list[Entry]:
        return [Entry(s.name, f"shapes:{dense}:{split}#{s.id}", settled(s)) for s in scenes(split, dense).samples]

    splits = {split: functools.partial(entries, split) for split in SCENES}
    return Catalogue(CLASSES, tuple(range(len(CLASSES))), splits)


def _scene(rng: np.random.Generator, dense: bool, name: str, index: int) -> Sample:
    count, sides = (rng.integers(4, 7), (5, 8)) if dense else (rng.integers(1, 4), (16, 29))
    boxes = _apart(rng, int(count), sides, FLOCK_SIDE if dense else SIDE)
    boxes += np.tile(rng.integers(0, SIDE - FLOCK_SIDE + 1, 2), 2) if dense else 0
    labels = rng.integers(len(CLASSES), size=count)
    canvas = rng.integers(0, 100, 3)
    image = np.full((SIDE, SIDE, 3), canvas, np.uint8)
    for box, label in zip(boxes.tolist(), labels, strict=True):
        colour = rng.integers(0, 256, 3)
        colour[rng.integers(3)] = rng.integers(canvas.max() + LEAST_CONTRAST, 256)
        _draw(image, CLASSES[label], box, colour.tolist())
    boxes, unflagged = boxes.astype(np.float32), np.zeros(count, bool)
    areas = (boxes[:, 2] - boxes[:, 0]) ** 2
    return Sample(name, index, ImageArray(image), SIDE, SIDE, boxes, labels, unflagged, unflagged, areas)


def _apart(rng: np.random.Generator, count: int, sides: tuple[int, int], room: int) -> np.ndarray:
    """Square boxes that do not overlap."""
    boxes: list[tuple[int, ...]] = []
    while len(boxes) < count:
        boxes = []
        side = rng.integers(*sides, size=30)
        for x, y, s in zip(*rng.integers(0, room - side + 1, (2, 30)).tolist(), side.tolist(), strict=True):
            if all(x >= x2 or y >= y2 or x + s <= x1 or y + s <= y1 for x1, y1, x2, y2 in boxes):
                boxes.append((x, y, x + s, y + s))
    return np.array(boxes[:count])


def _draw(image: np.ndarray, shape: str, box: list[int], colour: list[int]) -> None:
    left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1
    if shape == "circle":  # in half pixels, for even diameters
        cv2.circle(image, (left + right, top + bottom), right - left, colour, -1, shift=1)
    elif shape == "square":
        cv2.rectangle(image, (left, top), (right, bottom), colour, -1)
    else:
        cv2.fillConvexPoly(image, np.array([(left, bottom), (right, bottom), ((left + right) // 2, top)]), colour)
