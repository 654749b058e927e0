"""What changes from step to step. It is worked out on the host and enters the compiled step as data."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from yolojax.config import Config

STEP_DROP = 0.1
KNOWN_AP50 = 0.4  # from here on, starting weights count as knowing the data
AMPLE_IMAGES = 200  # for each class, to improve on such weights at the full rate
LEAST_SHARE = 0.1
AMPLE_OBJECTS = 8  # an image, for a gradient that is steady enough for the full rate


def epochs_for(images: int, typical_epochs: float) -> int:
    """A larger set needs more steps, but fewer passes: sixteen times the images get half the epochs."""
    return max(round(typical_epochs * (1000 / images) ** 0.25), 1)


def cautious_share(starting_ap50: float, images_per_class: float, objects_per_image: float) -> float:
    """The share of the rate for what carried over, from 0.04 to 1.

    It is small if the weights know much and the data shows little, and smaller still if a batch has few objects. The
    knowledge is rounded, so that the last digits of a score, which differ between devices, change nothing.
    """
    knowledge = round(min(starting_ap50 / KNOWN_AP50, 1), 1)
    evidence = np.clip(images_per_class / AMPLE_IMAGES, LEAST_SHARE, 1)
    steadiness = np.clip(objects_per_image / AMPLE_OBJECTS, 0.16, 1) ** 0.5
    return round(float((1 - knowledge * (1 - evidence)) * steadiness), 2)


class Hyperparameters(NamedTuple):
    rate: Any
    bias_rate: Any
    momentum: Any
    accumulate: Any  # batches to sum for each update
    mosaic_open: Any
    new_class_rate: Any = 0


@dataclass(frozen=True)
class Schedule:
    config: Config
    images: int
    share: float = 1  # of the rate, for all but new classes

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
        bias_rate = rate if schedule.warmup_bias_rate is None else warmed(schedule.warmup_bias_rate, self.rate(step))
        closed = config.augment.close_mosaic * (config.epochs if config.augment.close_mosaic < 1 else 1)
        return Hyperparameters(
            self.share * rate,
            self.share * bias_rate,
            warmed(schedule.warmup_momentum, config.optimizer.momentum),
            max(round(warmed(1, (config.optimizer.nominal_batch or 0) / config.batch)), 1),
            step < self.steps_in(config.epochs - closed),
            config.transfer.new_class_factor * rate,
        )

    def as_array(self, step: int) -> np.ndarray:
        return np.array(self.at(step), np.float32)
