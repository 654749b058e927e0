"""The tables and the plot of time_to_accuracy.py."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accuracy_runs import OURS, PEER, Cost, Point, Run, curve, overall, ratio, search
from accuracy_sets import Benchmark
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

UNITS = {"seconds": "seconds, whole process", "images": "images seen"}
NOTES = """\
A ratio is the peer's cost over ours, and a mean of ratios is geometric.
A dash stands for not run, not timed, or the target not reached.
~ The peer's seconds are estimated from one timed run on the set, by its mean epoch.
"""


class Comparison(NamedTuple):
    """Of one set."""

    name: str
    benchmark: Benchmark
    recipes: dict[str, float]  # the peer's search, the winner first
    peer: list[Point]  # the winner's
    trials: dict[str, list[Point]]  # ours, by label

    @property
    def best(self) -> float:
        return max(self.recipes.values())

    @property
    def target(self) -> float:
        return round(self.best - self.benchmark.margin, 4)

    def curves(self) -> dict[str, list[Point]]:
        peer = {f"{PEER} {recipe}": self.peer for recipe in list(self.recipes)[:1]}
        return peer | {f"{OURS} {label}": points for label, points in self.trials.items()}

    def ratio(self, label: str, unit: str) -> Cost | None:
        return ratio(self.peer, self.trials.get(label, []), self.target, unit) if self.recipes else None

    def lead(self, label: str) -> float | None:
        """Our AP less the peer's best, at the length of its search."""
        alike = (point for point in self.trials.get(label, []) if point.epochs == self.benchmark.lengths[-1])
        return next((point.ap - self.best for point in alike), None) if self.recipes else None


def comparisons(runs: Sequence[Run], sets: Mapping[str, Benchmark]) -> Iterator[Comparison]:
    for name, benchmark in sets.items():
        recipes = search(runs, name, benchmark.lengths[-1])
        labels = (run.label for run in runs if (run.data, run.side) == (name, OURS))
        trials = {label: curve(runs, name, OURS, label) for label in labels}
        yield Comparison(name, benchmark, recipes, curve(runs, name, PEER, next(iter(recipes), "")), trials)


def tables(runs: Sequence[Run], sets: Mapping[str, Benchmark]) -> str:
    compared = list(comparisons(runs, sets))
    searches = (
        (each.name, each.benchmark.lengths[-1], _listed(each.recipes), f"{each.target:.3f}")
        for each in compared
        if each.recipes
    )
    lengths = (
        (each.name, side, point.epochs, f"{point.ap:.3f}", f"{point.images:,.0f}", _seconds(point))
        for each in compared
        for side, points in each.curves().items()
        for point in points
    )
    parts = [
        _table(("set", "epochs", "the peer's search, AP", "target"), searches),
        _table(("set", "side", "epochs", "AP", "images", "seconds"), lengths),
        _table(("yolojax", "set", "sooner", "fewer images", "AP lead at the search's epochs"), _ratio_rows(compared)),
    ]
    timed_on = [f"Seconds are from: {run.machine}.\n" for run in runs if run.machine]
    return "\n".join([*parts, NOTES + "".join(timed_on[-1:])])


def _ratio_rows(compared: Sequence[Comparison]) -> Iterator[tuple[str, ...]]:
    def row(label: str, name: str, group: Sequence[Comparison]) -> tuple[str, ...]:
        ratios = (overall([each.ratio(label, unit) for each in group]) for unit in UNITS)
        leads = [each.lead(label) for each in group]
        cells = (f"{'~' * each.estimated}{each.amount:.2f}×" if each else "-" for each in ratios)
        return label, name, *cells, "-" if None in leads else f"{statistics.mean(leads):+.3f}"

    fine_tuned = [each for each in compared if each.benchmark.group != "scratch"]
    for label in dict.fromkeys(label for each in compared for label in each.trials):
        yield from (row(label, each.name, [each]) for each in compared if label in each.trials)
        if len(fine_tuned) > 1:
            yield row(label, f"**mean of {len(fine_tuned)} fine-tuning sets**", fine_tuned)


def _listed(recipes: Mapping[str, float]) -> str:
    return ", ".join(f"{label} {ap:.3f}" for label, ap in recipes.items())


def _seconds(point: Point) -> str:
    return f"{'~' * point.estimated}{point.seconds:,.0f}" if point.seconds else "-"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def plot(runs: Sequence[Run], sets: Mapping[str, Benchmark], file: Path) -> None:
    figure = Figure(figsize=(11, 2.5 * len(sets)), layout="constrained")
    grid = figure.subplots(len(sets), len(UNITS), sharey="row", squeeze=False)
    for row, each in zip(grid, comparisons(runs, sets), strict=True):
        for axes, (unit, meaning) in zip(row, UNITS.items(), strict=True):
            for index, (side, points) in enumerate(each.curves().items()):
                if known := [point for point in points if getattr(point, unit)]:
                    estimated = unit == "seconds" and any(point.estimated for point in known)
                    costs, aps = [getattr(point, unit) for point in known], [point.ap for point in known]
                    style = f"C{index}o{'--' if estimated else '-'}"
                    axes.plot(costs, aps, style, label=side + " (estimated)" * estimated)
            if each.recipes:
                axes.axhline(each.target, color="grey", linestyle=":", label="target")
            axes.set(title=each.name, xlabel=meaning, ylabel="AP", xscale="log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.tick_params(which="minor", labelbottom=False)
        row[-1].legend(
            *row[0].get_legend_handles_labels(), fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5)
        )
    figure.savefig(file, dpi=100)
