"""Charts of a run and of an analysis, made without pyplot's global state or a display.

Where there are too many classes to name, each chart names those that matter most to it.
"""

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath
from jaxtyping import Int

from yolojax.base.outputs import write_whole
from yolojax.metrics.analysis import KINDS, Analysis, mean_shares
from yolojax.metrics.scores import COCO_RECALLS, RUN_SCORES
from yolojax.plots.fonts import families, legible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMED_CURVES = 10  # as many as Matplotlib has colours
NAMED_ROWS = 24
KIND_COLOURS = ("#009e73", "#56b4e9", "#f0e442", "#e69f00", "#cc79a7")  # distinct to the colour-blind
LONGEST_NAME = 28
COLUMNS = 3


def plot_training(lines: Sequence[dict[str, Any]], path: epath.PathLike) -> None:
    """From the lines of `metrics.jsonl`: a panel for the validation scores, the loss, and each of its terms."""
    logged = dict.fromkeys(key for line in lines for key, value in line.items() if value is not None)
    panels = {"loss": ["loss"]} | {key: [key] for key in logged if key.startswith("loss_")}
    if scores := [key for key in RUN_SCORES if key in logged]:
        panels = {"validation": scores} | panels
    columns, rows = min(len(panels), COLUMNS), math.ceil(len(panels) / COLUMNS)
    figure = _new_figure(4 * columns, 3 * rows)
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


def precision_recall_chart(analysis: Analysis) -> "Figure":
    figure = _new_figure(9, 5.5)
    axes = figure.add_subplot(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title("Precision and recall at IoU 0.5")
    precisions = {label: curve.at(COCO_RECALLS) for label, curve in analysis.curves.items()}
    named = _commonest(analysis, NAMED_CURVES)
    for label in named:
        legend = f"{analysis.curves[label].area():.3f}  {_literal(analysis.classes[label])}"
        axes.plot(COCO_RECALLS, precisions[label], label=legend)
    if others := [precision for label, precision in precisions.items() if label not in named]:
        faint = min(0.3, 15 / len(others))
        lines = axes.plot(COCO_RECALLS, np.transpose(others), color="grey", alpha=faint, linewidth=0.7, zorder=1)
        lines[0].set_label(f"{len(others)} with fewer objects")
    if len(precisions) > 1:
        legend = f"{np.mean([curve.area() for curve in analysis.curves.values()]):.3f}  mean"
        axes.plot(COCO_RECALLS, np.mean(list(precisions.values()), axis=0), color="black", linewidth=3, label=legend)
    if precisions:
        figure.legend(loc="outside right center", title="VOC AP, class", frameon=False)
    return figure


def f1_chart(analysis: Analysis) -> "Figure":
    sweep, best = analysis.sweep, analysis.sweep.best()
    figure = _new_figure(7, 4.5)
    axes = figure.add_subplot(xlabel="score threshold", ylim=(0, 1.02))
    axes.set_title(f"Best F1 {best['f1']:.3f}, at a score of {best['threshold']}")
    for name, values in {"precision": sweep.precision, "recall": sweep.recall, "F1": sweep.f1}.items():
        axes.step(sweep.threshold, values, where="post", label=name, linewidth=2.5 if name == "F1" else 1.2)
    axes.plot(best["threshold"], best["f1"], "ko")
    axes.set_xlim(sweep.threshold.min(initial=0), sweep.threshold.max(initial=1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def confusion_chart(analysis: Analysis) -> "Figure":
    names, counts = _condensed_confusion(analysis)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = 4.5 + 0.28 * len(names)
    figure = _new_figure(side, side)
    figure.suptitle(f"Confusion at a score of {analysis.sweep.best()['threshold']}, shaded by share of the row")
    axes = figure.add_subplot(xlabel="detected as", ylabel="labelled as")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.55 else "black"
        size = 7 if len(names) > 12 else 10
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=size)
    return figure


def breakdown_chart(analysis: Analysis) -> "Figure":
    named = _commonest(analysis, NAMED_ROWS)
    names = [f"{_literal(analysis.classes[label])} ({analysis.curves[label].objects})" for label in named]
    shares = np.array([mean_shares(analysis.breakdown), *(mean_shares(analysis.breakdown[[label]]) for label in named)])
    figure = _new_figure(10, 2 + 0.28 * len(shares))
    axes = figure.add_subplot(xlim=(0, 1), xlabel="share", title="The top N detections of each class with N objects")
    for kind, colour, share, end in zip(KINDS, KIND_COLOURS, shares.T, shares.cumsum(axis=1).T, strict=True):
        axes.barh(range(len(shares)), share, left=end - share, color=colour, label=f"{kind} {share[0]:.1%}")
    axes.set_yticks(range(len(shares)), ["mean of all classes", *names])
    axes.set_ylim(len(shares) - 0.4, -0.6)
    axes.get_yticklabels()[0].set_fontweight("bold")
    figure.legend(loc="outside lower center", ncols=len(KINDS), frameon=False)
    return figure


def save_figure(path: epath.PathLike, figure: "Figure") -> None:
    """Write a figure in the format that the path's suffix names."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_fontfamily(families(text.get_text()))
    file, content = epath.Path(path), io.BytesIO()
    figure.savefig(content, format=file.suffix.removeprefix("."))
    write_whole(file, content.getvalue())


def _new_figure(width: float, height: float) -> "Figure":
    """Sides are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def _literal(name: str) -> str:
    """A user's name for something, short enough for an axis and safe from being read as mathematics."""
    name = legible(name)
    if len(name) > LONGEST_NAME:  # long names tend to differ at one end or the other
        name = f"{name[: LONGEST_NAME // 2]}…{name[-LONGEST_NAME // 2 :]}"
    return name.replace("$", r"\$")


def _series(lines: Sequence[dict[str, Any]], key: str) -> tuple[list[int], list[float]]:
    lines = [line for line in lines if line.get(key) is not None and math.isfinite(line[key])]
    return [line["step"] for line in lines], [line[key] for line in lines]


def _commonest(analysis: Analysis, limit: int) -> list[int]:
    return sorted(analysis.curves, key=lambda label: -analysis.curves[label].objects)[:limit]


def _condensed_confusion(analysis: Analysis) -> tuple[list[str], Int[np.ndarray, "n n"]]:
    """The classes with the most mistakes, then any others summed, then background."""
    confusion = analysis.confusion
    involved = (confusion.sum(axis=0) + confusion.sum(axis=1))[:-1]
    mistakes = involved - 2 * confusion.diagonal()[:-1]
    ranked = [label for label in np.argsort(-mistakes, kind="stable") if involved[label]]
    groups = [(_literal(analysis.classes[label]), [label]) for label in sorted(ranked[:NAMED_ROWS])]
    if others := ranked[NAMED_ROWS:]:
        groups.append((f"({len(others)} more)", others))
    groups.append(("(background)", [len(analysis.classes)]))
    member = np.array([np.isin(np.arange(len(confusion)), labels) for _, labels in groups])
    return [name for name, _ in groups], member @ confusion @ member.T
