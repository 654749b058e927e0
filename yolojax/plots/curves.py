"""How a run went."""

import math
from collections.abc import Sequence
from typing import Any

from etils import epath

from yolojax.plots.figures import new_figure, save_figure

SCORES = ("ap", "ap50", "top1", "top5")
COLUMNS = 3


def plot_training(lines: Sequence[dict[str, Any]], path: epath.PathLike) -> None:
    """From the lines of `metrics.jsonl`: a panel for the validation scores, the loss, and each of its terms."""
    logged = dict.fromkeys(key for line in lines for key, value in line.items() if value is not None)
    panels = {"loss": ["loss"]} | {key: [key] for key in logged if key.startswith("loss_")}
    if scores := [key for key in SCORES if key in logged]:
        panels = {"validation": scores} | panels
    columns, rows = min(len(panels), COLUMNS), math.ceil(len(panels) / COLUMNS)
    figure = new_figure(4 * columns, 3 * rows)
    for place, (title, keys) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel="step")
        for key in keys:
            steps, values = _series(lines, key)
            axes.plot(steps, values, label=key, marker="." if len(steps) < 50 else "", clip_on=False)
        axes.grid(alpha=0.3)
        axes.locator_params("x", nbins=5, integer=True)
        if title == "validation":
            axes.set_ylim(0, 1)
            axes.legend()
        elif values and max(values) > 10 * min(values) > 0:  # the first steps would flatten all the rest
            axes.set_yscale("log")
            axes.locator_params("y", subs=(1, 3))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.tick_params("y", which="minor", labelleft=False)
    save_figure(path, figure)


def _series(lines: Sequence[dict[str, Any]], key: str) -> tuple[list[int], list[float]]:
    lines = [line for line in lines if line.get(key) is not None and math.isfinite(line[key])]
    return [line["step"] for line in lines], [line[key] for line in lines]
