"""The time and the images that yolojax and tuned Ultralytics need to reach an accuracy. See benchmarks/README.md."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from accuracy_report import plot, tables
from accuracy_runs import OURS, PEER, Run, append_run, read_runs, search
from accuracy_sets import SETS, Prepared, prepare
from job import CORES, seconds

HERE = Path(__file__).absolute().parent
MODEL, BATCH = "yolov8-n", 16
RECIPES = {
    "adamw-1e-3": {"optimizer": "AdamW", "lr0": 1e-3},
    "adamw-3e-3": {"optimizer": "AdamW", "lr0": 3e-3},
    "musgd-1e-2": {"optimizer": "MuSGD", "lr0": 1e-2},
    "defaults": {},
}


def recipe(name: str, epochs: int) -> dict[str, Any]:
    """Tuned, the peer updates at every batch, warms up for one epoch, and has no mosaic in the last quarter."""
    return RECIPES[name] and RECIPES[name] | {"nbs": BATCH, "warmup_epochs": 1, "close_mosaic": round(epochs / 4)}


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    processor = re.findall(r"^(?:cpu family|model|model name)\s*: (.*)", described, re.MULTILINE)
    return f"{' '.join(reversed(processor)) or platform.machine()}, {CORES} cores"


class Runner:
    """Runs on one set. Each is a process of its own, in a folder of its own, which keeps its log and weights."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options, self.benchmark = name, options, SETS[name]
        self.data: Prepared = prepare(name, options.data, options.work)
        self.weights = None if self.benchmark.group == "scratch" else options.weights
        self.cache = options.work / "compiled"
        if any(run.data == name and run.digest != self.data.digest for run in read_runs(options.results)):
            sys.exit(f"{name} has other labels or another split than the recorded runs had; use other --results")

    def is_done(self, side: str, label: str, epochs: int, seed: int = 0, timed: bool = False) -> bool:
        key = self.name, side, label, epochs, seed
        return any(
            run.key == key and (run.machine == machine() or not timed) for run in read_runs(self.options.results)
        )

    def winner(self) -> str:
        found = search(read_runs(self.options.results), self.name, self.benchmark.lengths[-1])
        if found.keys() != RECIPES.keys():
            sys.exit(f"the peer's search on {self.name} is unfinished; run `search` first")
        return next(iter(found))

    def peer(self, label: str, epochs: int) -> None:
        def train(epochs: int) -> float:
            job = {"task": "fit", "variant": "best", "model": MODEL, "weights": self.weights, "batch": BATCH}
            job |= {"data": self.data.unvalidated, "size": self.benchmark.size, "epochs": epochs, "seed": 0}
            job_text = json.dumps(job | {"recipe": recipe(label, epochs)}, default=str)
            return self.train(folder, self.options.peer_python, HERE / "side_ultralytics.py", job_text)

        folder = self.options.work / f"{self.name}-{PEER}-{label}-{epochs}"
        if self.options.command == "time":
            train(1)  # warms its caches
        timing = {"seconds": train(epochs)} | json.loads((folder / "result.json").read_text())
        ap = self.score(folder, "run/weights/last.pt")
        self.record(timing, PEER, label, epochs, 0, ap, epochs * self.data.train_images)

    def ours(self, epochs: int, seed: int) -> None:
        label, settings = self.options.label, self.options.set
        folder = self.options.work / f"{self.name}-{OURS}-{label}-{epochs}-{seed}"
        command = [sys.executable, "-m", "yolojax.train", "--data", self.data.folder, "--out", "run"]
        command += ["--init", self.weights] if self.weights else ["--model", MODEL]
        command += ["--size", self.benchmark.size, "--batch", BATCH, "--epochs", epochs, "--seed", seed]
        command += ["--set", *settings] if settings else []
        compiled = set(self.cache.glob("*"))
        taken = self.train(folder, *command)
        if not self.options.busy and set(self.cache.glob("*")) != compiled:  # the cache was cold
            taken = self.train(folder, *command)
        steps = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])["step"]
        ap = self.score(folder, "run/model.safetensors")
        shutil.rmtree(folder / "run/checkpoints")
        self.record({"seconds": taken}, OURS, label, epochs, seed, ap, steps * BATCH, settings=tuple(settings))

    def train(self, folder: Path, *command: object) -> float:
        shutil.rmtree(folder, ignore_errors=True)  # or a stopped run would resume, and seem quick
        folder.mkdir(parents=True)
        return seconds(self.call, folder, *command)

    def call(self, folder: Path, *command: object) -> None:
        caches = {"JAX_COMPILATION_CACHE_DIR": str(self.cache), "PYTHONDONTWRITEBYTECODE": ""}
        with (folder / "log.txt").open("a") as log:
            ran = subprocess.run([*map(str, command)], cwd=folder, env=os.environ | caches, stdout=log, stderr=log)
        if ran.returncode:
            sys.exit(f"a run failed; see {folder / 'log.txt'}")

    def score(self, folder: Path, weights: str) -> float:
        """Both sides' last weights, since choosing the best epoch would be choosing on the validation images."""
        size = f"{self.benchmark.size}x{self.benchmark.size}"
        alike = "--data", self.data.folder, "--size", size, "--iou", 0.7, "--precision", "float32"
        self.call(folder, sys.executable, "-m", "yolojax.evaluate", weights, *alike, "--json", "scores.json")
        return round(json.loads((folder / "scores.json").read_text())["ap"], 4)

    def record(self, timing: dict[str, float], *fields: Any, **more: Any) -> None:
        if not self.options.busy:
            more |= {"machine": machine()} | {name: round(value, 2) for name, value in timing.items()}
        run = Run(self.name, *fields, digest=self.data.digest, **more)
        append_run(self.options.results[-1], run)
        print(run, flush=True)

    def run_missing(self) -> None:
        options, lengths = self.options, self.benchmark.lengths
        if options.command == "ours":
            for seed in options.seed:
                for epochs in options.epochs or (1, 2, *lengths):
                    if not self.is_done(OURS, options.label, epochs, seed, timed=not options.busy):
                        self.ours(epochs, seed)
        elif options.command == "time":
            for epochs in options.epochs or lengths[1:2]:
                self.peer(options.recipe or self.winner(), epochs)
        else:
            for label in RECIPES:
                if not self.is_done(PEER, label, lengths[-1]):
                    self.peer(label, lengths[-1])
            for epochs in (options.epochs or lengths) if options.command == "peer" else ():
                if not self.is_done(PEER, self.winner(), epochs):
                    self.peer(self.winner(), epochs)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    groups = {each.group: [name for name in SETS if SETS[name].group == each.group] for each in SETS.values()}
    named = groups | {name: [name] for name in SETS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["search", "peer", "time", "ours", "report"])
    parser.add_argument("sets", nargs="+", choices=named, metavar="SET", help=", ".join(named))
    parser.add_argument("--data", type=path, help="the folder that holds the data sets")
    parser.add_argument("--weights", type=path, help="YOLOv8-n trained on COCO, an Ultralytics .pt file")
    parser.add_argument("--peer-python", type=path, default=sys.executable, help="of the peer's environment")
    parser.add_argument("--work", type=path, default="runs/time-to-accuracy", help="for the sets, runs and report")
    results = [HERE / "time_to_accuracy.jsonl"]
    parser.add_argument("--results", type=path, nargs="+", default=results, help="new runs are added to the last")
    parser.add_argument("--busy", action="store_true", help="the machine has other work, so record no seconds")
    parser.add_argument("--epochs", type=int, nargs="+", help="the lengths to run")
    parser.add_argument("--recipe", choices=RECIPES, help="for `time`, in place of the winner")
    parser.add_argument("--label", default="defaults", help="the name of a trial of ours")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="the trial's settings")
    parser.add_argument("--seed", type=int, nargs="+", default=[0], help="ours; the report averages over seeds")
    options = parser.parse_args()
    names = list(dict.fromkeys(name for word in options.sets for name in named[word]))
    earlier = {"defaults": []} | {run.label: run.settings for run in read_runs(options.results) if run.side == OURS}
    if options.command == "ours" and list(earlier.get(options.label, options.set)) != options.set:
        parser.error(f"the label {options.label} stands for other settings; choose another --label")
    if options.command != "report":
        if not options.data or not (options.weights or names == groups["scratch"]):
            parser.error("training needs --data and --weights")
        for name in names:
            Runner(name, options).run_missing()

    runs, sets = read_runs(options.results), {name: SETS[name] for name in names}
    options.work.mkdir(parents=True, exist_ok=True)
    (options.work / "table.md").write_text(text := tables(runs, sets))
    plot(runs, sets, options.work / "curves.png")
    print(text)


if __name__ == "__main__":
    main()
