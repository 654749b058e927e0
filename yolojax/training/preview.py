"""What a model would make of a data set, without training it."""

import jax
import numpy as np

from yolojax.augment.batch import augment, object_slots, window_depth
from yolojax.config import Config
from yolojax.data.dataset import Dataset
from yolojax.data.loader import window_indices
from yolojax.heads.interface import Diagnosis, ModelSpec
from yolojax.models.registry import build
from yolojax.plots.draw import Image, draw, sheet
from yolojax.training.plan import training_tiles

SHOWN = 16


def preview(config: Config, dataset: Dataset) -> tuple[Diagnosis, Image]:
    """The head's diagnosis, and a sheet of augmented samples with their boxes."""
    network = build(ModelSpec(config.model, config.size, dataset.classes, config.options, config.exact_size))
    tiles = training_tiles(dataset, network, config)
    diagnosis = network.head.diagnose(tiles.all_boxes(), config.size)

    indices = window_indices(len(tiles), SHOWN, window_depth(config.augment), config.seed, window=0)
    slots = object_slots(tiles.counts, config.augment)
    first_step = jax.jit(lambda window, step, key, mosaic: augment(window, step, key, mosaic, config.augment, slots))
    images, objects, _ = jax.device_get(first_step(tiles.stack(indices), 0, jax.random.key(config.seed), True))
    drawn = [
        draw(image.round().astype(np.uint8), boxes[valid], labels[valid], dataset.classes, min_side=320)
        for image, boxes, labels, valid in zip(images, *objects, strict=True)
    ]
    return diagnosis, sheet(drawn)
