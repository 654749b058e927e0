"""COCO's twelve numbers for each class, from faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from yolojax.base.memory import without_collecting
from yolojax.base.threads import CORES, map_ahead
from yolojax.data.dataset import Dataset
from yolojax.metrics.matching import areas
from yolojax.metrics.precision import pooled, rankings, rows_by_value
from yolojax.objects import Detections

NUMBERS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


@without_collecting()
def coco_numbers(dataset: Dataset, found: Sequence[Detections], limit: int) -> dict[int, dict[str, float]]:
    """By label, the numbers that are defined for the class, counting `limit` detections of it in an image.

    The library's time and memory grow with images × classes, so it gets one class at a time, in that class's images.
    """
    samples, detections = dataset.samples, pooled(found)
    detection_images = np.repeat(np.arange(len(found)), [len(each) for each in found])
    images = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
    boxes = np.concatenate([sample.boxes for sample in samples])
    crowd = np.concatenate([sample.crowd for sample in samples])
    # COCO has no flag for difficult objects, but it ignores in just that way those outside the range of areas.
    sizes = np.concatenate([np.where(sample.difficult, -1, sample.areas) for sample in samples])
    object_rows = rows_by_value(np.concatenate([sample.labels for sample in samples]), len(dataset.classes))

    def for_class(ranking: tuple[int, int, Int[np.ndarray, "_"]]) -> tuple[int, dict[str, float]]:
        label, _, rows = ranking
        own, proposed = object_rows[label], detections.boxes[rows]
        return label, _evaluate(
            _annotations(images[own], boxes[own], sizes[own], "iscrowd", crowd[own]),
            _annotations(detection_images[rows], proposed, areas(proposed), "score", detections.scores[rows]),
            limit,
        )

    return dict(map_ahead(for_class, rankings(dataset, found), ahead=CORES))


def corner_and_size(boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
    """COCO's x, y, width and height, to the decimals that the boxes' type holds for thousands of pixels.

    That restores the very numbers of a COCO file, so an IoU of exactly 0.8 falls on the same side as in pycocotools.
    """
    corner = boxes[:, :2].astype(float)
    return np.hstack([corner, boxes[:, 2:] - corner]).round(np.finfo(boxes.dtype).precision - 3)


def _annotations(
    images: Int[np.ndarray, "n"],
    boxes: Float[np.ndarray, "n 4"],
    sizes: Float[np.ndarray, "n"],
    key: str,
    values: Float[np.ndarray, "n"] | Bool[np.ndarray, "n"],
) -> list[dict[str, Any]]:
    rows = zip(images.tolist(), corner_and_size(boxes).tolist(), sizes.tolist(), values.tolist(), strict=True)
    return [
        {"id": number, "image_id": image, "category_id": 1, "bbox": box, "area": size, key: value}
        for number, (image, box, size, value) in enumerate(rows, start=1)
    ]


def _evaluate(objects: list[dict[str, Any]], detections: list[dict[str, Any]], limit: int) -> dict[str, float]:
    from faster_coco_eval import COCO, COCOeval_faster

    images = [{"id": image} for image in {annotation["image_id"] for annotation in objects + detections}]
    truth, results = (
        COCO({"images": images, "categories": [{"id": 1}], "annotations": annotations})
        for annotations in (objects, detections)
    )
    evaluation = COCOeval_faster(truth, results, "bbox", print_function=lambda *_: None)
    evaluation.params.maxDets = [1, 10, limit]
    evaluation.run()
    return {name: float(value) for name, value in zip(NUMBERS, evaluation.stats, strict=True) if value >= 0}
