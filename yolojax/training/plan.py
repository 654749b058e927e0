"""From settings to all that a run needs, with every check made before anything is compiled or written."""

from dataclasses import dataclass, replace

import jax

from yolojax.augment.batch import object_slots
from yolojax.base.console import say, warn
from yolojax.base.errors import UserError
from yolojax.config import Config, defaults_fingerprint, outline
from yolojax.data.classes import with_classes
from yolojax.data.dataset import Dataset
from yolojax.data.sources import Data, open_data, open_joined
from yolojax.data.tiles import Tiles
from yolojax.heads.interface import Diagnosis, ModelSpec
from yolojax.losses import balancing_weights
from yolojax.models.network import Network
from yolojax.models.registry import build
from yolojax.nn.arrays import Arrays, arrays_of, count_parameters
from yolojax.training import fingerprints
from yolojax.training.packing import Packing
from yolojax.training.schedule import Schedule, epochs_for
from yolojax.training.start import starting_point
from yolojax.weights.stored import Weights


@dataclass(frozen=True)
class Plan:
    config: Config  # fully resolved
    spec: ModelSpec
    network: Network
    packing: Packing
    tiles: Tiles
    slots: int
    val: Dataset
    schedule: Schedule
    revisions: list[str]  # newer rules of reading, by which its data differs from what a stored run began with


def plan_run(config: Config, init: Weights | None, stored: Config | None = None) -> tuple[Plan, Arrays]:
    """Also the starting weights. A `stored` run's are blank; it keeps its split, and what it inherited or fitted."""
    check_batch(config)
    head = type(outline(config).head)
    inherited = init.spec.options if init and type(build(init.spec).head) is head else {}
    inherited = stored.options if stored and stored.model == config.model else inherited
    spec = ModelSpec(config.model, config.size, ("",), {**inherited, **config.options}, config.exact_size)
    blank = build(spec)  # a wrong size or option should not have to wait for the data

    data, train, val = _open(config, stored)
    if train.whole_image != head.classifies:
        kind = "classification" if train.whole_image else "detection"
        raise UserError(f"{config.model} cannot learn from {kind} data; only '-classifier' models take class folders")
    tiles = training_tiles(train, blank, config)
    if not tiles.counts.any():
        raise UserError("the training images hold no object to learn from")
    if not val.object_counts().any():
        raise UserError("the validation images hold no object to find, so training could not be scored")
    spec = replace(spec, classes=train.classes)
    diagnosis = Diagnosis({}, [], {}) if stored else build(spec).head.diagnose(tiles.all_boxes(), config.size)
    if chosen := sorted(diagnosis.options.keys() & config.options.keys()):
        diagnosis = diagnosis._replace(
            notes=[f"options.{key} stays as set, though the data suggests a refit." for key in chosen]
        )
    spec = replace(spec, options={**inherited, **diagnosis.options, **config.options})
    network = build(spec, config.seed)

    flagged = sum(len(sample.labels) for sample in train.samples) - tiles.counts.sum()
    say(
        f"Data: {len(train):,} training images with {tiles.counts.sum():,} objects"
        + (f" (and {flagged:,} difficult or crowd boxes, which are not trained on)" if flagged else "")
        + f", {len(val):,} validation images, {len(train.classes):,} classes.",
        f"Model: {spec.name}, {count_parameters(network):,} parameters, {spec.size[0]}×{spec.size[1]}.",
        *diagnosis.notes,
    )
    of_data, revisions = fingerprints.of_data(data, train, val, stored)
    noted = of_data | fingerprints.of_init(config, init, stored)
    noted["defaults"] = stored.fingerprints.get("defaults", "") if stored else defaults_fingerprint()
    if stored:
        carried = {"fresh": stored.transfer.fresh, "new_classes": stored.transfer.new_classes}
        arrays, transfer = arrays_of(network), config.transfer.model_copy(update=carried)
    else:
        arrays, transfer = starting_point(config, network, tiles, init)
    epochs = epochs_for(len(tiles), config.typical_epochs) if config.typical_epochs else config.epochs
    found = {"options": dict(spec.options), "fingerprints": noted, "transfer": transfer}
    if "balance" in config.loss:
        counts, power = train.object_counts(), config.loss["balance"]
        found["loss"] = config.loss | {"class_weights": list(balancing_weights(counts, power)) if power else []}
    config = config.model_copy(update=found | {"epochs": epochs, "typical_epochs": None})
    packing = Packing(network, config)
    slots = config.data.object_slots or object_slots(tiles.counts, config.augment)
    return Plan(config, spec, network, packing, tiles, slots, val, Schedule(config, len(tiles)), revisions), arrays


def training_tiles(dataset: Dataset, network: Network, config: Config) -> Tiles:
    tiles = Tiles(dataset, config.size, network.head.letterbox)
    if config.augment.trim_padding and network.head.letterbox and network.head.spec.trims_padding:
        return Tiles(dataset, tiles.trimmed_size(network.stride), letterbox=True)
    return tiles


def check_batch(config: Config) -> None:
    count = jax.device_count()
    for name, size in (("--batch", config.batch), ("micro_batch", config.micro_batch or config.batch)):
        if size % count:
            fitting = " or ".join(str(n) for n in (size // count * count, size // count * count + count) if n)
            raise UserError(f"{name} {size} cannot be split over {count} devices; try {fitting}")
    if config.batch % (config.micro_batch or config.batch):
        raise UserError(f"micro_batch {config.micro_batch} does not divide --batch {config.batch}")


def _open(config: Config, stored: Config | None) -> tuple[Data, Dataset, Dataset]:
    settings, earlier = config.data, fingerprints.division_of(stored) if stored else None
    if settings.source is not None:
        data = open_data(settings.source, splits=["train", "val"], skip_bad=settings.skip_bad, earlier=earlier)
    else:
        data = open_joined(settings.train, settings.val, skip_bad=settings.skip_bad, earlier=earlier)
    warn(*data.remarks())
    train, val = (with_classes(split, settings.classes or split.classes) for split in data.splits.values())
    return data, train, val
