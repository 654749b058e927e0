"""The data sets of time_to_accuracy.py, prepared as plain YOLO detection sets."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from repeated import write_yolo

from yolojax.data.classes import with_labels
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.sources import open_data


class Benchmark(NamedTuple):
    source: str  # a folder in --data
    group: str = "tuning"
    classes: tuple[str, ...] = ()  # only the images that hold one of these; by default, all
    train_images: int | None = None  # the first so many, by name
    size: int = 320
    lengths: tuple[int, ...] = (4, 8, 15, 22, 30)  # the peer's epochs; its search runs at the last
    margin: float = 0.005  # the target is the peer's best AP less this


SETS = {
    "bccd": Benchmark("bccd"),
    "raccoon": Benchmark("raccoon"),
    "hituav": Benchmark("hituav-obb"),
    "voc-300": Benchmark("voc2007-320", classes=("bicycle", "bird", "cat", "dog", "horse"), train_images=300),
    "voc-scratch": Benchmark("voc2007-320", "scratch", size=160, lengths=(5, 10, 15, 20), margin=0),
    "cow": Benchmark("cow-pose", "held-back"),
    "nuclei": Benchmark("nuclei-seg", "held-back"),
}


class Prepared(NamedTuple):
    folder: Path
    unvalidated: Path  # the same with one validation image, since the peer always validates after its last epoch
    train_images: int
    digest: str


def prepare(name: str, data: Path, work: Path) -> Prepared:
    """Write the set into `work`, unless it is there."""
    benchmark, folder = SETS[name], work / "data" / name
    full, unvalidated = folder / "full", folder / "unvalidated"
    if not (unvalidated / "data.yaml").exists():  # written last
        shutil.rmtree(folder, ignore_errors=True)
        splits = open_data(str(data / benchmark.source), splits=["train", "val"]).splits
        classes = benchmark.classes or splits["train"].classes
        train, val = (list(_samples(splits[split], benchmark.classes)) for split in ("train", "val"))
        write_yolo(full, classes, train[: benchmark.train_images], val)
        write_yolo(unvalidated, classes, train[: benchmark.train_images], val[:1])
    labels = b"\n".join(file.read_bytes() for file in sorted(full.glob("labels/*/*.txt")))
    return Prepared(full, unvalidated, len(list(full.glob("images/train/*"))), hashlib.sha256(labels).hexdigest()[:8])


def _samples(dataset: Dataset, classes: Sequence[str]) -> Iterator[Sample]:
    """By name, without the difficult objects, which the YOLO layout cannot mark."""
    wanted = classes or dataset.classes
    index = np.array([wanted.index(name) if name in wanted else -1 for name in dataset.classes])
    for sample in sorted(dataset.samples, key=lambda sample: sample.name):
        kept = with_labels(sample, np.where(sample.counted, index[sample.labels], -1))
        if len(kept.labels) or not classes:
            yield kept
