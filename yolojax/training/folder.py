"""The run folder: choosing it, and deciding whether a command may resume in it."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from etils import epath

from yolojax.config import Config
from yolojax.configuring import read_yaml, with_whole_loss
from yolojax.errors import UserError
from yolojax.files import write_whole
from yolojax.training.packing import within
from yolojax.weights.reading import BEST_WEIGHTS, FINAL_WEIGHTS

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
CHECKPOINTS = "checkpoints"
# Paths may change, because `fingerprints` stands for what lies there.
MAY_CHANGE = (
    *("epochs", "patience", "micro_batch", "logging", "out", "init"),
    *("data.source", "data.train", "data.val", "data.skip_bad", "data.resident"),
)
MEANINGS = {"fingerprints.data": "the data (its images, labels or classes)", "fingerprints.init": "the --init weights"}


def claim(folder: epath.Path, config: Config) -> None:
    """Refuse, before anything is written, a folder that holds anything but this same run."""
    stored = read_yaml(folder / CONFIG) if (folder / CONFIG).exists() else {}
    if "fingerprints" not in stored:
        for name in (CONFIG, METRICS, CHECKPOINTS, FINAL_WEIGHTS, BEST_WEIGHTS):
            if (folder / name).exists():
                raise UserError(f"{folder / name} is not from a run that can resume; choose another --out")
        return
    has_checkpoint = (folder / CHECKPOINTS).exists() and any(p.name.isdigit() for p in (folder / CHECKPOINTS).iterdir())
    if (folder / FINAL_WEIGHTS).exists() and not has_checkpoint:
        raise UserError(f"{folder} holds a finished run but no checkpoint; use another --out, with --init {folder}")
    if not has_checkpoint and not (folder / BEST_WEIGHTS).exists():
        return  # it ended before it had anything to lose
    earlier = with_whole_loss(Config.parse(stored))  # with defaults for settings that are newer than the run
    differences = list(_differences(earlier.model_dump(mode="json"), config.model_dump(mode="json")))
    if differences:
        raise UserError(f"{folder} holds a run that differs in {'; '.join(differences)}. Choose another --out.")


def write_config(folder: epath.Path, config: Config) -> None:
    text = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True, default_flow_style=None)
    write_whole(folder / CONFIG, text.encode())


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name in {**old, **new}:
        key, was, now = prefix + name, old.get(name), new.get(name)
        if was == now or any(within(key, free) for free in MAY_CHANGE):
            continue
        if isinstance(was, Mapping) and isinstance(now, Mapping):
            yield from _differences(was, now, f"{key}.")
        else:
            yield MEANINGS.get(key, f"{key} (was {was}, now {now})")
