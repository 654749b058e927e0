"""Time and memory to open many labelled images: python benchmarks/open_data.py [COUNT ...]

Each image is a link to one of a hundred 640×480 JPEGs and has seven boxes, as COCO's do on average. The files are
fresh, so they are read from the page cache.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

BOXES = [(20 + 60 * index, 30 + 40 * index, 120, 90) for index in range(7)]  # x, y, width, height
HEIGHT, WIDTH = 480, 640


def linked(folder: Path, count: int, suffix: str, content: bytes) -> None:
    """Links spare the disk. File systems limit the links to one file, hence a hundred originals."""
    folder.mkdir(parents=True)
    for index in range(count):
        path = folder / f"{index:07}{suffix}"
        if index < 100:
            path.write_bytes(content)
        else:
            os.link(folder / f"{index % 100:07}{suffix}", path)


def jpeg() -> bytes:
    import cv2
    import numpy as np

    coarse = np.random.default_rng(0).integers(0, 256, (HEIGHT // 4, WIDTH // 4, 3), np.uint8)
    return cv2.imencode(".jpg", cv2.resize(coarse, (WIDTH, HEIGHT)))[1].tobytes()


def write_yolo(root: Path, count: int) -> None:
    rows = [f"0 {(x + w / 2) / WIDTH:f} {(y + h / 2) / HEIGHT:f} {w / WIDTH:f} {h / HEIGHT:f}" for x, y, w, h in BOXES]
    linked(root / "labels", count, ".txt", "\n".join(rows).encode())
    (root / "data.yaml").write_text("train: images\nnames: [cat]\n")


def write_voc(root: Path, count: int) -> None:
    objects = "".join(
        "<object><name>cat</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult><bndbox>"
        f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for x, y, w, h in BOXES
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    linked(root / "annotations", count, ".xml", f"<annotation>{size}\n{objects}</annotation>".encode())


def write_coco(root: Path, count: int) -> None:
    images = [{"id": i, "file_name": f"{i:07}.jpg", "height": HEIGHT, "width": WIDTH} for i in range(count)]
    annotations = [
        {"id": i * len(BOXES) + n, "image_id": i, "category_id": 1, "bbox": box, "area": 9000.5, "iscrowd": 0}
        for i in range(count)
        for n, box in enumerate(BOXES)
    ]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    (root / "result.json").write_text(json.dumps(document))


def measure(root: Path) -> tuple[int, float, float]:
    """Images, seconds and peak megabytes."""
    from yolojax.data.sources import open_data

    start = time.perf_counter()
    images = sum(map(len, open_data(str(root), splits=["train", "val"]).splits.values()))
    return images, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def results(scratch: Path, count: int, formats: list[str]) -> Iterator[str]:
    linked(scratch / "images", count, ".jpg", jpeg())
    # A process a task, so that each peak is its own.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in formats:
            root = scratch / name
            root.mkdir()
            (root / "images").symlink_to(scratch / "images")
            pool.apply(WRITERS[name], (root, count))
            images, seconds, megabytes = pool.apply(measure, (root,))
            yield f"{name:5}{images:9,} images{seconds:7.1f} s{megabytes:7.0f} MB"


WRITERS = {"yolo": write_yolo, "voc": write_voc, "coco": write_coco}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as scratch:
            for line in results(Path(scratch), count, arguments.formats):
                print(line, flush=True)
