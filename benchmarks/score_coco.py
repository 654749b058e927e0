"""Time and memory to score made-up detections, beside the libraries that are installed.

    pip install hotcoco faster-coco-eval    # optional
    python benchmarks/score_coco.py [CASE ...]

Each side starts from our arrays, in a process of its own. The libraries give COCO's numbers only, and `score` gives
VOC's too. `analyse` is what evaluation adds to `score`, with a second set of detections. The goal for `score` on the
two COCO cases is 2 s.
"""

import contextlib
import io
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec

import numpy as np

from yolojax.data.dataset import Dataset, Sample
from yolojax.metrics.analysis import analyse
from yolojax.metrics.matching import Comparison, corner_and_size
from yolojax.metrics.scores import COCO_LIMIT, detection_limit, score
from yolojax.objects import Detections

CASES = {  # images, classes, mean objects in an image, detections in an image
    "coco-100": (5000, 80, 7, 100),
    "coco-300": (5000, 80, 7, 300),
    "many-classes": (5000, 1203, 12, 300),
    "crowded": (50, 1, 1000, 2000),
}


def scenes(images: int, classes: int, objects: int, detections: int) -> tuple[Dataset, list[Detections]]:
    """Half of the detections are loose copies of objects, mostly of the right class. Low labels are the commonest."""
    rng, samples, found = np.random.default_rng(0), [], []
    side = int(240 * objects**0.5)
    for index in range(images):
        count = max(rng.poisson(objects), 1)
        corners = rng.uniform(0, side, (count + detections, 2))
        sizes = np.exp(rng.uniform(2, 5.5, (len(corners), 1)) + rng.normal(0, 0.3, corners.shape))
        boxes = np.hstack([corners, corners + sizes]).astype(np.float32)
        labels = (classes * rng.random(len(boxes)) ** 3).astype(np.int32)
        flags, areas = (np.zeros(count, bool), rng.random(count) < 0.01), sizes[:count].prod(axis=1)
        samples.append(Sample(str(index), index, None, side, side, boxes[:count], labels[:count], *flags, areas))

        copies = rng.random(detections) < 0.5
        picks = np.where(copies, rng.integers(count, size=detections), count + np.arange(detections))
        errors = rng.uniform(-1, 1, (detections, 4)) * rng.uniform(0, 0.45, (detections, 1))
        scores = rng.random(detections) * np.where(copies, 1 - 2 * abs(errors).max(axis=1), 0.3)
        guesses = np.where(rng.random(detections) < 0.7, labels[picks], labels[count:])
        moved = (boxes[picks] + errors * np.tile(sizes[picks], 2)).astype(np.float32)
        found.append(Detections(moved, scores.astype(np.float32), guesses)[np.argsort(-scores)])
    return Dataset(tuple(map(str, range(classes))), tuple(range(classes)), tuple(samples)), found


def library_ap(name: str, dataset: Dataset, found: list[Detections], limit: int) -> float:
    """Detections go in as one array, which is the fastest way that either library has."""
    library = import_module(name)
    objects = [
        {"image_id": sample.id, "category_id": int(label), "bbox": box, "area": float(area), "iscrowd": int(crowd)}
        for sample in dataset.samples
        for label, box, area, crowd in zip(
            sample.labels, corner_and_size(sample.boxes).T.tolist(), sample.areas, sample.crowd, strict=True
        )
    ]
    truth = library.COCO(
        {
            "images": [{"id": each.id, "height": each.height, "width": each.width} for each in dataset.samples],
            "categories": [{"id": label, "name": name} for label, name in enumerate(dataset.classes)],
            "annotations": [{"id": number, **each} for number, each in enumerate(objects, start=1)],
        }
    )
    rows = [
        np.column_stack([np.full(len(each), index), *corner_and_size(each.boxes), each.scores, each.labels])
        for index, each in enumerate(found)
    ]
    evaluator = library.COCOeval if name == "hotcoco" else library.COCOeval_faster
    evaluation = evaluator(truth, truth.loadRes(np.concatenate(rows)), "bbox")
    evaluation.params.maxDets = [1, 10, limit]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.run()
    return evaluation.stats[0]


def measure(case: str, side: str) -> str:
    dataset, found = scenes(*CASES[case])
    compared = Comparison(dataset, found) if side == "analyse" else None
    limit = detection_limit(dataset) if case == "crowded" else COCO_LIMIT
    start, processor = time.perf_counter(), time.process_time()
    if side == "analyse":
        result = f"F1 {analyse(dataset, compared, found).sweep.best()['f1']:.6f}"
    else:
        ap = score(dataset, found)["ap"] if side == "score" else library_ap(side, dataset, found, limit)
        result = f"AP {ap:.10f}"
    seconds = f"{time.perf_counter() - start:6.2f} s, {time.process_time() - processor:6.2f} s of processor"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return f"{case:13}{side:17}{seconds}, peak {peak:5} MB, {result}"


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        # The memory of faster-coco-eval grows with images × classes.
        libraries = ["hotcoco"] if case == "many-classes" else ["hotcoco", "faster_coco_eval"]
        for side in ["score", "analyse", *filter(find_spec, libraries)]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(measure, case, side).result(), flush=True)
