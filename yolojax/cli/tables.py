"""Scores and counts for the terminal."""

from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from yolojax.base.console import console, say
from yolojax.metrics.scores import CLASS_SCORES, COCO_LIMIT, NUMBERS


def print_scores(scores: dict[str, Any], report: str | None) -> None:
    if "top1" in scores:
        say(f"top-1 {scores['top1']:.4f}  top-5 {scores['top5']:.4f}")
        return
    console.print(class_table(scores))
    say(*headline(scores), *analysis_lines(scores), *([f"Pictures are in {report}."] if report else []))


def class_table(scores: dict[str, Any]) -> Table:
    """From `score`: a row for each class that has objects, then their mean."""
    figures = [Column(heading, justify="right") for heading in ("objects", "AP", "AP50", "VOC07 AP", "VOC AP")]
    table = Table("class", *figures, box=box.SIMPLE_HEAD, caption=_remarks(scores), caption_justify="left")
    for name, row in scores["per_class"].items():
        if row["objects"]:
            table.add_row(Text(name), str(row["objects"]), *(_figure(row[key]) for key in CLASS_SCORES))
    objects = sum(row["objects"] for row in scores["per_class"].values())
    means = (_figure(scores[key]) for key in ("ap", "ap50", "voc07_map", "voc_map"))
    table.add_row("all", str(objects), *means, style="bold")
    return table


def headline(scores: dict[str, Any]) -> list[str]:
    """COCO's twelve numbers."""
    return ["  ".join(f"{key} {_figure(scores[key], 4)}" for key in keys) for keys in (NUMBERS[:6], NUMBERS[6:])]


def analysis_lines(summary: dict[str, Any]) -> list[str]:
    """From `Analysis.summary`."""
    best = ", ".join(
        f"{key} {value:{'' if key == 'threshold' else '.3f'}}" for key, value in summary["best_f1"].items()
    )
    errors = ", ".join(f"{kind} {share:.1%}" for kind, share in summary["errors"].items())
    return [f"At the best F1: {best}", f"Top detections: {errors}"]


def _figure(value: float | None, decimals: int = 3) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def _remarks(scores: dict[str, Any]) -> str:
    remarks = []
    if absent := sum(not row["objects"] for row in scores["per_class"].values()):
        remarks.append(f"Classes left out for having no objects in this split: {absent}.")
    if beyond := scores["beyond_coco_limit"]:
        remarks.append(
            f"The COCO scores count {scores['coco_limit']:,} detections of a class in an image, as the usual "
            f"{COCO_LIMIT} would put {beyond:.1%} of the objects out of reach."
        )
    return "\n".join(remarks)


def print_counts(splits: dict[str, dict[str, Any]]) -> None:
    table = Table("", *(Column(name, justify="right") for name in splits), box=box.SIMPLE_HEAD)
    first = next(iter(splits.values()))
    for key in (key for key, value in first.items() if isinstance(value, int)):
        table.add_row(key.replace("_", " "), *(f"{split[key]:,}" for split in splits.values()))
    for percent in first["box_side_percentiles"]:
        sides = (split["box_side_percentiles"].get(percent, "-") for split in splits.values())
        table.add_row(f"box side in pixels, {percent}th percentile", *map(str, sides))
    for name in first["per_class"]:
        table.add_row(f"class {name}", *(f"{split['per_class'][name]:,}" for split in splits.values()))
    console.print(table)
