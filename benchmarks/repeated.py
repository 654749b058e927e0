"""Data sets in the YOLO layout that every side reads: given samples, or a small set repeated under new names."""

import itertools
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import yaml

from yolojax.data.dataset import Sample
from yolojax.data.sources import open_data

FEW = 8  # validation images, where validation is not what is timed


def write_yolo(folder: Path, classes: Sequence[str], train: Iterable[Sample], val: Iterable[Sample]) -> Path:
    for split, samples in (("train", train), ("val", val)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index, sample in enumerate(samples):
            original = Path(sample.picture.path)
            shutil.copyfile(original, folder / "images" / split / f"{index:06}{original.suffix}")
            corners = (sample.boxes / ((sample.width, sample.height) * 2))[~sample.crowd]
            centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
            rows = np.column_stack([sample.labels[~sample.crowd], centres, sides])
            np.savetxt(folder / "labels" / split / f"{index:06}.txt", rows, "%g")
    described = {"path": str(folder), "train": "images/train", "val": "images/val", "names": list(classes)}
    (folder / "data.yaml").write_text(yaml.safe_dump(described))
    return folder


def write_repeated(source: str, folder: Path, count: int, validate_on_all: bool) -> Path:
    splits = list(open_data(source).splits.values())
    samples = [sample for split in splits for sample in split.samples]
    counts = (FEW, count) if validate_on_all else (count, FEW)
    return write_yolo(folder, splits[0].classes, *(itertools.islice(itertools.cycle(samples), n) for n in counts))
