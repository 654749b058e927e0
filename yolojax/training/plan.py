"""From settings to all that a run needs, with every check made before anything is compiled or written."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from yolojax.augment.batch import object_slots
from yolojax.base.console import say, warn
from yolojax.base.errors import UserError
from yolojax.config import Config, outline
from yolojax.data.classes import with_classes
from yolojax.data.dataset import Dataset
from yolojax.data.sources import Data, open_data, open_joined
from yolojax.data.tiles import Tiles
from yolojax.heads.interface import Diagnosis, ModelSpec
from yolojax.models.network import Network
from yolojax.models.registry import build
from yolojax.nn.arrays import Arrays, arrays_of, count_parameters, initialised
from yolojax.training import fingerprints
from yolojax.training.optimizer import packing_for
from yolojax.training.packing import Packing
from yolojax.training.schedule import Schedule
from yolojax.weights import timm
from yolojax.weights.stored import Weights
from yolojax.weights.transfer import transfer
from yolojax.weights.unfolding import unfolded

MEASURED_IMAGES = 32  # for the batch norms of folded weights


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


def plan_run(config: Config, init: Weights | None, stored: Config | None = None) -> Plan:
    """A `stored` run keeps its split, and the options that it inherited or fitted."""
    check_batch(config)
    head = type(outline(config).head)
    inherited = init.spec.options if init and type(build(init.spec).head) is head else {}
    inherited = stored.options if stored and stored.model == config.model else inherited
    spec = ModelSpec(config.model, config.size, ("",), {**inherited, **config.options}, config.exact_size)
    build(spec)  # a wrong size or option should not have to wait for the data

    data, train, val = _open(config, stored)
    if train.whole_image != head.classifies:
        kind = "classification" if train.whole_image else "detection"
        raise UserError(f"{config.model} cannot learn from {kind} data; only '-classifier' models take class folders")
    tiles = Tiles(train, config.size, head.letterbox)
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
    config = config.model_copy(update={"options": dict(spec.options), "fingerprints": noted})
    packing = packing_for(network, config)
    slots = config.data.object_slots or object_slots(tiles.counts, config.augment)
    return Plan(config, spec, network, packing, tiles, slots, val, Schedule(config, len(tiles)), revisions)


def check_batch(config: Config) -> None:
    count = jax.device_count()
    for name, size in (("--batch", config.batch), ("micro_batch", config.micro_batch or config.batch)):
        if size % count:
            fitting = " or ".join(str(n) for n in (size // count * count, size // count * count + count) if n)
            raise UserError(f"{name} {size} cannot be split over {count} devices; try {fitting}")
    if config.batch % (config.micro_batch or config.batch):
        raise UserError(f"micro_batch {config.micro_batch} does not divide --batch {config.batch}")


def starting_arrays(plan: Plan, init: Weights | None) -> Arrays:
    network = initialised(plan.network, plan.config.seed)
    if init is not None:
        return _transferred(plan, init, network)
    arrays = arrays_of(network)
    if plan.config.pretrained and (repository := network.hub_trunk):
        say(f"The trunk starts from ImageNet weights: {repository}.")
        return arrays | timm.trunk_arrays(list(arrays), timm.download(repository))
    say("Training from scratch. To start from trained weights, which needs far less data, pass --init FILE.")
    return arrays


def _open(config: Config, stored: Config | None) -> tuple[Data, Dataset, Dataset]:
    settings, earlier = config.data, fingerprints.division_of(stored) if stored else None
    if settings.source is not None:
        data = open_data(settings.source, splits=["train", "val"], skip_bad=settings.skip_bad, earlier=earlier)
    else:
        data = open_joined(settings.train, settings.val, skip_bad=settings.skip_bad, earlier=earlier)
    warn(*data.remarks())
    train, val = (with_classes(split, settings.classes or split.classes) for split in data.splits.values())
    return data, train, val


def _transferred(plan: Plan, init: Weights, network: Network) -> Arrays:
    source, model = plan.config.init, plan.spec.name
    if init.folded:
        spread = np.linspace(0, len(plan.tiles) - 1, min(MEASURED_IMAGES, len(plan.tiles))).round().astype(int)
        init = unfolded(init, plan.tiles.size, list(map(plan.tiles.pixels, spread.tolist())))
    arrays, afresh, shared_classes = transfer(init, network, plan.spec.classes)
    kernels = [name for name in arrays if name.endswith("kernel")]
    if sum(name not in afresh for name in kernels) < len(kernels) / 3:
        raise UserError(f"{source}: its {init.spec.name} weights do not fit {model}")
    parts = sorted({name.split(".")[0] for name in afresh})
    say(
        f"Starting from {source}: {len(arrays) - len(afresh):,} of {len(arrays):,} arrays carry over"
        + (f"; the rest, in {', '.join(parts)}, start afresh." if afresh else "."),
        f"{len(shared_classes)} of {len(plan.spec.classes)} classes carry over by name; any others start afresh.",
    )
    return arrays
