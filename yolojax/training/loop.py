"""The training loop."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from yolojax.base import devices
from yolojax.base.console import say
from yolojax.base.errors import UserError
from yolojax.data.tiles import Tile
from yolojax.training.optimizer import State
from yolojax.training.plan import Plan
from yolojax.training.profiling import profiled
from yolojax.training.progress import Progress
from yolojax.training.requests import Request, Requests
from yolojax.training.run_folder import Records
from yolojax.training.schedule import cautious_share
from yolojax.training.step import Outcome
from yolojax.training.validation import Validation, described, fitness
from yolojax.weights.reading import BEST_WEIGHTS
from yolojax.weights.stored import Weights

Callback = Callable[[dict[str, Any]], object]
RUN_AHEAD = 2  # steps in flight: the host reads only old outcomes, so the devices never wait for it
LONGEST_STREAK = 20  # of non-finite steps
DIVERGED = "Try a lower schedule.rate, or an optimizer.clip."
TRAINED_PER_VALIDATED = 8  # images at the least, so that validation takes about 4% of a run at the most
PROFILED = (3, 8)  # steps after the start


def is_finite(weights: Weights) -> bool:
    return all(np.isfinite(array).all() for array in weights.arrays.values())


@dataclass
class Stopwatch:
    """Training time since the last log line."""

    started: float = field(default_factory=time.perf_counter)
    waited: float = 0  # for input, with the devices idle
    images: int = 0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started


@dataclass
class Loop:
    plan: Plan
    step: Any  # compiled
    state: State
    progress: Progress
    validation: Validation
    requests: Requests
    records: Records | None  # the leader's
    callbacks: Sequence[Callback] = ()
    request: Request = Request.NONE
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    in_flight: collections.deque[Outcome] = field(default_factory=collections.deque)

    def __post_init__(self) -> None:
        self._step = devices.on_huge_pages(self.step)

    def run(self, windows: Iterator[Tile]) -> Request:
        """Train to the end, or until asked to stop, and say which. Either way there is a checkpoint of that step."""
        self._take_stock()
        self.stopwatch = Stopwatch()
        first, schedule, logging = self.progress.step, self.plan.schedule, self.plan.config.logging
        with contextlib.ExitStack() as profiling:
            for step in range(first, schedule.steps):
                if self.out_of_patience():
                    say(f"No better score since epoch {self.progress.best_epoch}: stopping early.")
                    break
                if logging.profile and self.records and step - first == min(PROFILED[0], schedule.steps - first - 1):
                    profiling.enter_context(profiled(self.records.folder / "profile", self.step.as_text()))
                self._launch(step, windows)
                done = step + 1
                validate = self._validates_after(done)
                save = self.request or (logging.checkpoint_steps and done % logging.checkpoint_steps == 0)
                exact = validate or save or done - first == PROFILED[1] or (self.callbacks and self._logs_after(done))
                self._settle(0 if exact else RUN_AHEAD, validate)
                if done - first == PROFILED[1]:
                    profiling.close()
                if self.request > Request.SAVE:
                    break
                if save:
                    self._save()
        self._settle(0)
        self._save(tolerated=1)
        return self.request

    def averaged_weights(self) -> Weights:
        return Weights(self.plan.spec, self.plan.packing.unpack(jax.device_get(self.state.average)))

    def _take_stock(self) -> None:
        """Score starting weights that know some of the classes, and lower the rate if they have much to lose."""
        plan, config, progress = self.plan, self.plan.config, self.progress
        if config.init and not progress.step and len(config.transfer.new_classes) < len(plan.spec.classes):
            progress.starting_scores = self.validation(self.averaged_weights())
            say(f"The starting weights score {described(progress.starting_scores)}.")
        if config.transfer.cautious:
            ap50, counts = (progress.starting_scores or {}).get("ap50") or 0, plan.tiles.counts
            share = cautious_share(ap50, len(counts) / len(plan.spec.classes), counts.mean())
            self.plan = replace(plan, schedule=replace(plan.schedule, share=share))
            if share < 1:
                say(f"To keep what they know, the starting weights learn at {share:.0%} of the rate.")

    def _launch(self, step: int, windows: Iterator[Tile]) -> None:
        asked = time.perf_counter()
        window = next(windows)
        if all(outcome.finite.is_ready() for outcome in self.in_flight):
            self.stopwatch.waited += time.perf_counter() - asked
        seed_and_step = np.array([self.plan.config.seed, step], np.int32)
        hyper = self.plan.schedule.as_array(step)
        self.state, outcome = self._step(self.state, window, seed_and_step, hyper, self.requests.current())
        self.in_flight.append(jax.copy_to_host_async(outcome))

    def _settle(self, leave: int, validate: bool = False) -> None:
        """Read outcomes until `leave` are in flight, and log those that are due."""
        schedule = self.plan.schedule
        while len(self.in_flight) > leave:
            outcome = jax.device_get(self.in_flight.popleft())
            self.progress.add(outcome)
            self.request = max(self.request, Request(int(outcome.request)))
            self.stopwatch.images += self.plan.config.batch
            if self.progress.streak >= LONGEST_STREAK:
                raise UserError(
                    f"steps {self.progress.step - LONGEST_STREAK + 1} to {self.progress.step} were all non-finite and "
                    f"changed nothing; the last checkpoint is intact. {DIVERGED}"
                )
            done = self.progress.step
            epoch = schedule.epochs_done(done - 1) + 1
            if self.records:
                self.records.log.show(done, epoch, self.stopwatch.images / self.stopwatch.seconds)
            if self._logs_after(done):
                self._log(epoch, validate and not self.in_flight)

    def _log(self, epoch: int, validate: bool) -> None:
        progress, stopwatch = self.progress, self.stopwatch
        line = {"step": progress.step, "epoch": epoch, **progress.take_losses()}
        line |= {
            "rate": self.plan.schedule.at(progress.step - 1).rate,
            "images_per_second": stopwatch.images / stopwatch.seconds,
            "input_wait": stopwatch.waited / stopwatch.seconds,
            "skipped_steps": progress.skipped,
            "overflowed_objects": progress.overflow,
        }
        if peak := devices.peak_memory():
            line["peak_memory_bytes"] = peak
        if validate:
            line |= self._validate(epoch)
        self.stopwatch = Stopwatch()
        if self.records:
            self.records.write_line(line)
        self._call_back(line)

    def _call_back(self, line: dict[str, Any]) -> None:
        try:
            answers = [callback(dict(line)) for callback in self.callbacks]
        except BaseException:
            self._save()
            raise
        if any(answer is True or answer is np.True_ for answer in answers):
            self.requests.own = max(self.requests.own, Request.FINISH)
            if jax.process_count() == 1:  # other hosts hear of it through the next step
                self.request = self.requests.own

    def _logs_after(self, done: int) -> bool:
        epochs_done = self.plan.schedule.epochs_done
        return epochs_done(done) > epochs_done(done - 1) or done % self.plan.config.logging.every_steps == 0

    def _validate(self, epoch: int) -> dict[str, float | None]:
        weights = self.averaged_weights()
        scores = self.validation(weights)
        is_best = self.progress.best is None or fitness(scores) > self.progress.best
        if is_best and is_finite(weights):
            self.progress.best, self.progress.best_epoch = fitness(scores), epoch
            if self.records:
                self.records.write_weights(BEST_WEIGHTS, weights)
        self.progress.validated_epoch = epoch
        return scores

    def _validates_after(self, done: int) -> bool:
        config, schedule = self.plan.config, self.plan.schedule
        usual = math.ceil(max(config.epochs / 10, TRAINED_PER_VALIDATED * len(self.plan.val) / schedule.images))
        every = config.logging.validate_epochs or (1 if config.patience else usual)
        return done == schedule.steps or schedule.epochs_done(done) // every > schedule.epochs_done(done - 1) // every

    def out_of_patience(self) -> bool:
        patience = self.plan.config.patience
        return patience is not None and self.progress.validated_epoch - self.progress.best_epoch >= patience

    def _save(self, tolerated: int = 0) -> None:
        # Weights that give only non-finite steps must not push a good checkpoint out.
        if self.records and self.progress.streak <= tolerated:
            self.records.write_checkpoint(self.state, self.progress)
        self.requests.saved()
        if self.request == Request.SAVE:
            self.request = Request.NONE
