"""The folder that `evaluate --report` writes."""

import math
from collections.abc import Sequence

from etils import epath

from yolojax.base.outputs import Output, json_output, write_json
from yolojax.data.dataset import Dataset, Sample
from yolojax.metrics.analysis import Analysis
from yolojax.objects import Detections
from yolojax.plots.charts import breakdown_chart, confusion_chart, f1_chart, precision_recall_chart, save_figure
from yolojax.plots.draw import CELL_SIDE, Image, draw, resized, save_image, sheet

ANALYSIS = "analysis.json"
CHARTS = {
    "precision_recall.png": precision_recall_chart,
    "f1.png": f1_chart,
    "confusion.png": confusion_chart,
    "errors.png": breakdown_chart,
}


def report_outputs(folder: epath.PathLike) -> list[Output]:
    """Pictures are replaced only beside an earlier report's analysis."""
    out = epath.Path(folder)
    pictures = [Output(out / name, lambda _: (out / ANALYSIS).exists()) for name in (*CHARTS, "worst.png")]
    return [json_output(out / ANALYSIS), *pictures]


def write_report(folder: epath.PathLike, dataset: Dataset, found: Sequence[Detections], analysis: Analysis) -> None:
    """The worst images come last, since only they need the pixels."""
    out = epath.Path(folder)
    write_json(out / ANALYSIS, analysis.summary())
    for name, chart in CHARTS.items():
        save_figure(out / name, chart(analysis))
    if analysis.worst:
        save_image(out / "worst.png", _worst_sheet(dataset, found, analysis))
    else:
        (out / "worst.png").unlink(missing_ok=True)  # an earlier report's would mislead


def _worst_sheet(dataset: Dataset, found: Sequence[Detections], analysis: Analysis) -> Image:
    threshold = analysis.sweep.best()["threshold"]
    images, captions = [], []
    for mistakes in analysis.worst:
        each = found[mistakes.index]
        images += _truth_and_found(dataset.samples[mistakes.index], each[each.scores > threshold], dataset)
        captions += [f"Labels: {mistakes.image}", f"Detections: {mistakes.missed} missed, {mistakes.false} false"]
    return sheet(images, captions, columns=4)


def _truth_and_found(sample: Sample, found: Detections, dataset: Dataset) -> list[Image]:
    """Drawn at the sheet's own scale, so that the text stays sharp."""
    scale = CELL_SIDE / max(sample.height, sample.width)
    image = sample.picture.read(at_least=(math.ceil(sample.height * scale), math.ceil(sample.width * scale)))
    image = resized(image, CELL_SIDE / max(image.shape[:2]))
    return [
        draw(image, sample.boxes[sample.counted] * scale, sample.labels[sample.counted], dataset.classes),
        draw(image, found.boxes * scale, found.labels, dataset.classes, found.scores),
    ]
