"""The run folder: whether a run may resume in it, and writing to it, which only the leading process does."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from etils import epath

from yolojax.base.console import say
from yolojax.base.documents import read_yaml
from yolojax.base.errors import UserError
from yolojax.base.names import within
from yolojax.base.outputs import numbered_folder, write_whole
from yolojax.config import RUN_CONFIG, Config, with_whole_loss
from yolojax.training.checkpoints import Checkpoints
from yolojax.training.lock import locked
from yolojax.training.log import METRICS, Log
from yolojax.training.optimizer import State
from yolojax.training.plan import Plan
from yolojax.training.progress import Progress
from yolojax.weights import native
from yolojax.weights.reading import BEST_WEIGHTS, FINAL_WEIGHTS
from yolojax.weights.stored import Weights

CHECKPOINTS = "checkpoints"
CURVES = "curves.png"
PREDICTIONS = "predictions.jpg"
# Paths may change, because `fingerprints` stands for what lies there.
MAY_CHANGE = (
    *("epochs", "patience", "micro_batch", "logging", "out", "init", "exact_size", "loss.class_weights"),
    *("fingerprints.init_file", "fingerprints.held_out", "fingerprints.pooled", "fingerprints.defaults"),
    *("data.source", "data.train", "data.val", "data.skip_bad", "data.resident"),
)
MEANINGS = {"fingerprints.data": "the data (its images, labels or classes)", "fingerprints.init": "the --init weights"}


def resumable(out: str | None) -> Config | None:
    """The config of the run in this folder, if it has a checkpoint."""
    return _stored(epath.Path(out)) if out and _has_checkpoint(epath.Path(out)) else None


def claim(folder: epath.Path, config: Config, excused: Sequence[str] = ()) -> None:
    """Refuse, before anything is written, a folder that holds anything but this same run."""
    earlier = _stored(folder)
    if earlier is None:
        for name in (RUN_CONFIG, METRICS, CHECKPOINTS, FINAL_WEIGHTS, BEST_WEIGHTS, CURVES, PREDICTIONS):
            if (folder / name).exists():
                raise UserError(f"{folder / name} is not from a run that can resume; choose another --out")
        return
    if not _has_checkpoint(folder):
        if (folder / FINAL_WEIGHTS).exists():
            raise UserError(f"{folder} holds a finished run but no checkpoint; use another --out, with --init {folder}")
        if not (folder / BEST_WEIGHTS).exists():
            return  # it ended before it had anything to lose
    old, new = earlier.model_dump(mode="json"), config.model_dump(mode="json")
    if differences := list(_differences(old, new, (*MAY_CHANGE, *excused))):
        raise UserError(f"{folder} holds a run that differs in {'; '.join(differences)}. Choose another --out.")


def _stored(folder: epath.Path) -> Config | None:
    """With defaults for settings that are newer than the run."""
    values = read_yaml(str(folder / RUN_CONFIG)) if (folder / RUN_CONFIG).exists() else {}
    return with_whole_loss(Config.parse(values)) if "fingerprints" in values else None


def _has_checkpoint(folder: epath.Path) -> bool:
    return (folder / CHECKPOINTS).exists() and any(path.name.isdigit() for path in (folder / CHECKPOINTS).iterdir())


def write_config(folder: epath.Path, config: Config) -> None:
    text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True, default_flow_style=None)
    write_whole(folder / RUN_CONFIG, text.encode())


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], may_change: Sequence[str], prefix: str = ""
) -> Iterator[str]:
    for name in {**old, **new}:
        key, was, now = prefix + name, old.get(name), new.get(name)
        if was == now or any(within(key, free) for free in may_change):
            continue
        if isinstance(was, Mapping) and isinstance(now, Mapping):
            yield from _differences(was, now, may_change, f"{key}.")
        else:
            yield MEANINGS.get(key, f"{key} (was {was}, now {now})")


@dataclass
class Records:
    """Writes only while the folder is still this run's."""

    folder: epath.Path
    checkpoints: Checkpoints
    log: Log
    require_lock: Callable[[], None]

    def write_line(self, line: dict[str, Any]) -> None:
        self.require_lock()
        self.log.write(line)

    def write_checkpoint(self, state: State, progress: Progress) -> None:
        self.require_lock()
        self.checkpoints.save(state, progress)

    def write_weights(self, name: str, weights: Weights) -> None:
        self.require_lock()
        native.write(self.folder / name, weights)


@contextlib.contextmanager
def opened(plan: Plan, fresh: State) -> Iterator[tuple[Records, State, Progress]]:
    """Take the folder, and find where the run in it stands."""
    config, steps = plan.config, plan.schedule.steps
    folder = epath.Path(config.out) if config.out else numbered_folder("train")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder) as require_lock:
        claim(folder, config, excused=["fingerprints.data"] * bool(plan.revisions))
        if not (folder / RUN_CONFIG).exists():  # first, since it marks all else here as this run's
            write_config(folder, config)
        checkpoints = Checkpoints(folder / CHECKPOINTS, plan.packing)
        state, progress = checkpoints.restore(fresh)
        if progress.step > steps:
            raise UserError(f"{folder} has already trained for more than {config.epochs} epochs; raise --epochs")
        if plan.revisions:
            say(f"Note: the data reads differently than when this run began ({'; '.join(plan.revisions)}). It goes on.")
        write_config(folder, config)
        with contextlib.closing(Log(folder, progress.step, steps, config.epochs)) as log:
            try:
                yield Records(folder, checkpoints, log, require_lock), state, progress
            finally:
                checkpoints.wait()
