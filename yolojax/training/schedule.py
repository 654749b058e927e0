"""What changes from step to step. It is worked out on the host and enters the compiled step as data."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolojax.config import Config

STEP_DROP = 0.1


class Hyperparameters(NamedTuple):
    rate: Any
    bias_rate: Any
    momentum: Any
    accumulate: Any  # batches to sum for each update
    mosaic_open: Any


@dataclass(frozen=True)
class Schedule:
    config: Config
    images: int

    @property
    def steps(self) -> int:
        return self.steps_in(self.config.epochs)

    def steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * self.images / self.config.batch)

    def epochs_done(self, steps: int) -> int:
        return min(steps * self.config.batch // self.images, self.config.epochs)

    @property
    def warmup(self) -> int:
        schedule, per_epoch = self.config.schedule, self.images / self.config.batch
        by_share = round(schedule.warmup_share * self.steps)
        return max(round(schedule.warmup_epochs * per_epoch), schedule.warmup_steps, by_share)

    def rate(self, step: int) -> float:
        """Before warm-up is applied."""
        schedule = self.config.schedule
        progress = step / self.steps
        if schedule.by_epoch:  # after warm-up the official trainers run one epoch behind
            progress = max(self.epochs_done(step) - (step > self.warmup), 0) / self.config.epochs
        if schedule.shape == "steps":
            return schedule.rate * STEP_DROP ** sum(progress >= drop for drop in schedule.drops)
        left = 1 - progress if schedule.shape == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return schedule.rate * (schedule.final + (1 - schedule.final) * left)

    def at(self, step: int) -> Hyperparameters:
        config, schedule = self.config, self.config.schedule

        def warmed(start: float | None, end: float) -> float:
            return end if start is None or step >= self.warmup else start + (end - start) * step / self.warmup

        rate = warmed(schedule.warmup_rate, self.rate(step))
        closed = config.augment.close_mosaic * (config.epochs if config.augment.close_mosaic < 1 else 1)
        return Hyperparameters(
            rate,
            rate if schedule.warmup_bias_rate is None else warmed(schedule.warmup_bias_rate, self.rate(step)),
            warmed(schedule.warmup_momentum, config.optimizer.momentum),
            max(round(warmed(1, (config.optimizer.nominal_batch or 0) / config.batch)), 1),
            step < self.steps_in(config.epochs - closed),
        )

    def as_array(self, step: int) -> np.ndarray:
        return np.array(self.at(step), np.float32)
