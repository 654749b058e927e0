"""What a model would make of a data set, without training it."""

import jax
import numpy as np

from yolojax.config import Config
from yolojax.data.augment.batch import augment, object_slots, window_depth
from yolojax.data.dataset import Dataset
from yolojax.data.feed import window_indices
from yolojax.data.tiles import Tiles
from yolojax.models.family import ModelSpec, Survey
from yolojax.models.table import build
from yolojax.plots.draw import Image, draw, sheet

SHOWN = 16


def preview(config: Config, dataset: Dataset) -> tuple[Survey, Image]:
    """The family's survey, and a sheet of augmented samples with their boxes."""
    network = build(ModelSpec(config.model, config.size, dataset.classes, config.options))
    tiles = Tiles(dataset, config.size, network.letterbox)
    survey = network.survey(tiles.all_boxes(), config.size)

    indices = window_indices(len(tiles), SHOWN, window_depth(config.augment), config.seed, window=0)
    slots = object_slots(tiles.counts, config.augment)
    first_step = jax.jit(lambda window, step, key, mosaic: augment(window, step, key, mosaic, config.augment, slots))
    images, objects, _ = jax.device_get(first_step(tiles.stack(indices), 0, jax.random.key(config.seed), True))
    drawn = [
        draw(image.round().astype(np.uint8), boxes[mask], labels[mask], dataset.classes, min_side=320)
        for image, boxes, labels, mask in zip(images, *objects, strict=True)
    ]
    return survey, sheet(drawn)
