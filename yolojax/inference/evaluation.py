"""Scoring a detector, or a file of detections, on a labelled data set, whose classes need not be the model's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int
from pydantic import PositiveInt

from yolojax.base.console import warn
from yolojax.base.errors import UserError
from yolojax.base.names import matching_classes, some
from yolojax.base.outputs import check_outputs, json_output, write_json
from yolojax.base.settings import Settings, Share
from yolojax.data.dataset import Dataset
from yolojax.data.sources import open_data, open_labels
from yolojax.data.tiles import Tiles
from yolojax.metrics.analysis import analyse
from yolojax.metrics.matching import Comparison
from yolojax.metrics.results_file import read_results, rescore, write_results
from yolojax.metrics.scores import classification_score, score
from yolojax.objects import Detections
from yolojax.plots.report import report_outputs, write_report

if TYPE_CHECKING:  # scoring a file needs no JAX
    from yolojax.inference.predictor import Predictor


class Evaluation(Settings):
    """The flags of `evaluate`."""

    data: str
    weights: str | None = None
    detections: str | None = None
    split: str | None = None
    iou: Share | None = None
    limit: PositiveInt | None = None
    skip_bad: bool = False
    json_file: str | None = None
    report: str | None = None
    save_detections: str | None = None


def evaluate(detector: "Predictor | None", task: Evaluation) -> dict[str, Any]:
    """Write what is asked for, and return the scores."""
    outputs = [json_output(task.json_file), json_output(task.save_detections)]
    check_outputs(
        outputs + (report_outputs(task.report) if task.report else []), [task.data, task.weights, task.detections]
    )
    results = read_results(task.detections) if task.detections else None
    saved_for = results.split if results else None
    split, predicted = task.split or saved_for or "val", None
    if detector is not None:
        opened = open_data(task.data, splits=[split], skip_bad=task.skip_bad)
        warn(*opened.remarks())
        dataset = opened.splits[split]
        theirs, their_notes = results.by_sample(dataset) if results else (None, [])
        found, predicted, notes = detect_dataset(detector, dataset, task.iou, task.limit)
        if theirs is not None:
            found, predicted, notes = list(map(rescore, theirs, found, strict=True)), None, notes + their_notes
        saved_for = None if opened.is_as_written else split
    elif results is not None:
        dataset = open_labels(task.data, split, as_detected=saved_for is not None, skip_bad=task.skip_bad)
        found, notes = results.by_sample(dataset)
    else:
        raise UserError("name WEIGHTS, or a file of results with --detections")
    warn(*(f"Note: {note}" for note in notes))

    if dataset.whole_image:
        analysis, scores = None, classification_score(dataset, found)
    else:
        analysis = analyse(dataset, compared := Comparison(dataset, found), predicted)
        scores = score(dataset, compared) | analysis.summary()
    if task.json_file:
        write_json(task.json_file, scores)
    if task.save_detections:
        looks_shifted = min(dataset.category_ids) == 0 and not any(0 in each.labels for each in found)
        write_results(task.save_detections, dataset, found, split if looks_shifted else saved_for)
    if task.report and analysis:
        write_report(task.report, dataset, predicted or found, analysis)
    return scores


def detect_dataset(
    detector: "Predictor", dataset: Dataset, iou: float | None = None, limit: int | None = None
) -> tuple[list[Detections], list[Detections], list[str]]:
    """Each image's detections at the evaluation's thresholds; those that `predict` would give, down to the same least
    score; and notes. Their labels index the data set's classes."""
    network = detector.network
    if dataset.whole_image != network.head.classifies:
        raise UserError("a classifier is scored on class folders, and a detector on boxes; these do not match")
    index, notes = _class_index(detector.classes, dataset.classes)
    usual = detector.thresholds.for_evaluation(network, dataset)
    evaluation = usual._replace(iou=usual.iou if iou is None else iou, limit=limit or usual.limit)
    prediction = detector.thresholds._replace(score=evaluation.score, limit=evaluation.limit)
    if evaluation.limit > detector.thresholds.limit:
        notes.append(f"up to {evaluation.limit:,} detections an image are kept; predict needs --limit for that")
    tiles = Tiles(dataset, detector.size, network.head.letterbox)
    tiles = tiles.for_detection(network.stride if detector.spec.trims_padding else None)

    def relabelled(found: Detections) -> Detections:
        return replace(found, labels=index[found.labels])[index[found.labels] >= 0]

    found, predicted = (
        list(map(relabelled, each)) for each in detector.engine.detect_all(tiles, evaluation, prediction)
    )
    return found, predicted, notes


def _class_index(known: Sequence[str], labelled: Sequence[str]) -> tuple[Int[np.ndarray, "known"], list[str]]:
    """For each of the model's classes, the data's class of that name or -1; and notes for the user."""
    index = np.array(matching_classes(known, labelled))
    unknown = [name for position, name in enumerate(labelled) if position not in index]
    if unknown and len(known) == len(labelled) == 1:
        return np.zeros(1, int), [f"the model's only class, {some(known)}, is scored as {some(labelled)}"]
    if len(unknown) == len(labelled):
        raise UserError(f"the model knows {some(known)}, but the data holds {some(labelled)}")
    return index, [f"the model has no class named {some(unknown)}; any such objects count as missed"] * bool(unknown)
