"""A small data set repeated under new names, in the YOLO layout that every side reads."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import yaml

from yolojax.data.sources import open_data

FEW = 8  # validation images, where validation is not what is timed


def write_repeated(source: str, folder: Path, count: int, validate_on_all: bool) -> Path:
    splits = open_data(source).splits.values()
    samples = [sample for split in splits for sample in split.samples]
    for split, images in (("train", FEW if validate_on_all else count), ("val", count if validate_on_all else FEW)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index, sample in zip(range(images), itertools.cycle(samples)):
            original = Path(sample.picture.path)
            shutil.copyfile(original, folder / "images" / split / f"{index:06}{original.suffix}")
            corners = (sample.boxes / ((sample.width, sample.height) * 2))[~sample.crowd]
            centres, sides = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
            rows = np.column_stack([sample.labels[~sample.crowd], centres, sides])
            np.savetxt(folder / "labels" / split / f"{index:06}.txt", rows, "%g")
    names = list(next(iter(splits)).classes)
    described = {"path": str(folder), "train": "images/train", "val": "images/val", "names": names}
    (folder / "data.yaml").write_text(yaml.safe_dump(described))
    return folder
