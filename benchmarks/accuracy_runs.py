"""The finished runs of time_to_accuracy.py, a JSON line each, and the cost of an accuracy that follows from them."""

import itertools
import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

PEER, OURS = "ultralytics", "yolojax"


@dataclass(frozen=True)
class Run:
    data: str
    side: str
    label: str  # the peer's recipe, or the name of a trial of ours
    epochs: int
    seed: int
    ap: float
    images: int
    digest: str = ""  # of the prepared labels
    settings: Sequence[str] = ()
    # These three are None if the machine was busy.
    machine: str | None = None
    seconds: float | None = None
    epoch_seconds: float | None = None  # the peer's mean, after its first

    @property
    def key(self) -> tuple[str, str, str, int, int]:
        return self.data, self.side, self.label, self.epochs, self.seed


class Point(NamedTuple):
    """The runs of one length, averaged over their seeds."""

    epochs: int
    ap: float
    images: float
    seconds: float | None
    estimated: bool = False  # the seconds come from a run of another length or recipe


class Cost(NamedTuple):
    amount: float
    estimated: bool


def read_runs(files: Iterable[Path]) -> list[Run]:
    return [Run(**json.loads(line)) for file in files if file.exists() for line in file.read_text().splitlines()]


def append_run(file: Path, run: Run) -> None:
    with file.open("a") as stream:
        stream.write(json.dumps({name: value for name, value in asdict(run).items() if value not in (None, ())}) + "\n")


def curve(runs: Sequence[Run], data: str, side: str, label: str) -> list[Point]:
    """By length. A repeated run counts as it last ended, and seconds count only from the machine last timed.

    A length of the peer's without seconds takes those of its last timed run, plus or minus so many mean epochs.
    """
    machine = next((run.machine for run in reversed(runs) if run.machine), None)
    timed = [run for run in runs if (run.data, run.side, run.machine) == (data, side, machine) and run.epoch_seconds]
    latest = {run.key: run for run in runs if (run.data, run.side, run.label) == (data, side, label)}.values()
    points = []
    for epochs in sorted({run.epochs for run in latest}):
        seeds = [run for run in latest if run.epochs == epochs]
        ap, images = statistics.mean(run.ap for run in seeds), statistics.mean(run.images for run in seeds)
        measured = [run.seconds for run in seeds if run.seconds and run.machine == machine]
        if timed and not measured:
            seconds = timed[-1].seconds + (epochs - timed[-1].epochs) * timed[-1].epoch_seconds
            points.append(Point(epochs, ap, images, seconds, estimated=True))
        else:
            points.append(Point(epochs, ap, images, statistics.mean(measured) if measured else None))
    return points


def search(runs: Sequence[Run], data: str, epochs: int) -> dict[str, float]:
    """The AP of each of the peer's recipes that has run at this length, the winner first."""
    found = {run.label: run.ap for run in runs if (run.data, run.side, run.epochs) == (data, PEER, epochs)}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def cost_of(points: Sequence[Point], target: float, unit: str) -> Cost | None:
    """The `images` or `seconds` at which a curve first reaches an AP; None if it never does, or was not timed there.

    Between two lengths, AP is taken as linear in the logarithm of the cost. Nothing is extrapolated: if the shortest
    run reaches the target, the cost is that run's.
    """
    for short, long in itertools.pairwise([*points[:1], *points]):
        if long.ap >= target:
            low, high = getattr(short, unit), getattr(long, unit)
            if low is None or high is None:
                return None
            share = 1 if short is long else (target - short.ap) / (long.ap - short.ap)
            return Cost(low * (high / low) ** share, unit == "seconds" and (short.estimated or long.estimated))
    return None


def ratio(peer: Sequence[Point], ours: Sequence[Point], target: float, unit: str) -> Cost | None:
    """How many times more the peer needs than we do."""
    theirs, own = cost_of(peer, target, unit), cost_of(ours, target, unit)
    return Cost(theirs.amount / own.amount, theirs.estimated or own.estimated) if theirs and own else None


def overall(ratios: Sequence[Cost | None]) -> Cost | None:
    """The geometric mean. A set without a ratio leaves none, so that missing a target cannot raise the mean."""
    if not ratios or None in ratios:
        return None
    return Cost(statistics.geometric_mean(each.amount for each in ratios), any(each.estimated for each in ratios))
