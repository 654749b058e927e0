"""Whole commands, start-up included, on inputs unlike the usual: many classes, crowds, large photos, an odd size."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml
from job import seconds
from repeated import write_repeated

IMAGES = 96


class Case(NamedTuple):
    classes: int = 80
    objects: int = 7
    size: str = "320"
    photo: tuple[int, int] | None = None  # width and height


CASES = {
    "plain": Case(),
    "one-class": Case(classes=1),
    "1000-classes": Case(classes=1000),
    "1000-objects": Case(objects=1000),
    "12-megapixels": Case(photo=(4000, 3000)),
    "224x416": Case(size="224x416"),
}


def write_case(case: Case, source: str, folder: Path) -> None:
    """Real photographs under random labels."""
    write_repeated(source, folder, IMAGES, validate_on_all=False)
    rng = np.random.default_rng(0)
    for file in folder.glob("labels/*/*.txt"):
        centres, sides = rng.uniform(0.1, 0.9, (case.objects, 2)), rng.uniform(0.02, 0.2, (case.objects, 2))
        np.savetxt(file, np.column_stack([rng.integers(case.classes, size=case.objects), centres, sides]), "%g")
    if case.photo:
        grain = rng.integers(0, 16, (*case.photo[::-1], 3), np.uint8)  # or the files would be unusually small
        for file in folder.glob("images/*/*"):
            cv2.imwrite(file, cv2.add(cv2.resize(cv2.imread(file), case.photo), grain))
    names = [f"class {index}" for index in range(case.classes)]
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images/train", "val": "images/val", "names": names}))


def time_case(case: Case, weights: Path, folder: Path) -> dict[str, float]:
    def timed(*arguments: object) -> float:
        options = {
            "cwd": folder,
            "env": os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"},
            "stdout": subprocess.DEVNULL,
        }
        return seconds(subprocess.run, [sys.executable, *map(str, arguments)], check=True, **options)

    train = "-m", "yolojax.train", "--init", weights, "--data", "data", "--size", case.size, "--epochs", 1
    python = (
        f"import glob, yolojax; yolojax.load({str(weights)!r}, size={case.size!r})(glob.glob('data/images/train/*'))"
    )
    return {
        "check": timed("-m", "yolojax.check", "data"),
        "train": timed(*train, "--out", "run"),
        "evaluate": timed("-m", "yolojax.evaluate", "run", "--data", "data", "--split", "train", "--report", "report"),
        "predict": timed("-m", "yolojax.predict", weights, "data/images/train", "--size", case.size),
        "Python": timed("-c", python),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--data", required=True, help="a small labelled data set, whose images are used")
    parser.add_argument("--weights", required=True, type=Path)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            write_case(CASES[name], options.data, Path(scratch, "data"))
            times = time_case(CASES[name], options.weights.absolute(), Path(scratch))
        print(f"{name}: " + ", ".join(f"{command} {time:.1f} s" for command, time in times.items()), flush=True)


if __name__ == "__main__":
    main()
