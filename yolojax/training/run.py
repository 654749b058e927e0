"""A whole run: plan, take the folder, load, compile, loop, and leave the results."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from yolojax.augment.batch import window_depth
from yolojax.base import compilation_cache, devices, memory
from yolojax.base.console import say, warn
from yolojax.base.errors import UserError
from yolojax.config import Config, Values, resolve
from yolojax.data.loader import Loader, fits_on_devices, window_shapes
from yolojax.data.tiles import Tile
from yolojax.plots.charts import plot_training
from yolojax.training import cluster, run_folder
from yolojax.training.loop import DIVERGED, Callback, Loop, is_finite
from yolojax.training.optimizer import State, initial_state
from yolojax.training.plan import Plan, plan_run
from yolojax.training.progress import Progress
from yolojax.training.requests import Request, Requests
from yolojax.training.run_folder import Records
from yolojax.training.start import starting_point
from yolojax.training.step import make_step
from yolojax.training.validation import Validation, described, fitness
from yolojax.weights.reading import BEST_WEIGHTS, FINAL_WEIGHTS, read_weights
from yolojax.weights.stored import Weights

SMALL_SHARE = 0.05  # of the free memory


class Result(NamedTuple):
    weights: Weights | None  # None if a signal stopped the run
    records: Records | None  # the leader's
    request: Request  # the last that was made, even if it came too late to stop anything


def train(chosen: Values, callbacks: Sequence[Callback] = ()) -> Result:
    compilation_cache.enable()
    stored = cluster.on_leader(lambda: run_folder.resumable(str(chosen.get("out") or "")))
    config, init = resolve(chosen, stored)
    plan, arrays = plan_run(config, init, stored)
    with contextlib.ExitStack() as stack, _memory_advice(config):
        kept, state, progress = _resume(plan, initial_state(arrays, plan.packing, config), stack)
        if stored and not progress.step:  # its only checkpoint was never finished
            arrays, _ = starting_point(config, plan.network, plan.tiles, resolve(chosen)[1])
            state = initial_state(arrays, plan.packing, config)
        mesh = devices.batch_mesh()
        requests = Requests(mesh, 60 * config.logging.checkpoint_minutes)
        state = devices.put(state, devices.whole(mesh))

        # A small set is decoded first, so that a broken image shows at once. A large one gets what the step leaves.
        images = _decoded(plan, mesh, progress.step, stack) if _is_small(plan) else None
        step = _compiled(plan, mesh, state, requests)
        windows, validation = images or _decoded(plan, mesh, progress.step, stack, devices.step_memory(step))
        cluster.wait_for_all()

        loop = Loop(plan, step, state, progress, validation, requests, kept, callbacks)
        with requests.listening():
            request = loop.run(windows)
            if request > Request.FINISH:
                if kept:
                    kept.checkpoints.wait()
                    say(f"Stopped at step {progress.step}. The same command with --out {kept.folder} resumes.")
                return Result(None, kept, request)
            return Result(_finish(loop), kept, requests.own)


def _resume(plan: Plan, state: State, stack: contextlib.ExitStack) -> tuple[Records | None, State, Progress]:
    kept = None

    def open_folder() -> Progress:
        nonlocal kept, state
        kept, state, progress = stack.enter_context(run_folder.opened(plan, state))
        say(f"Run folder: {kept.folder}" + (f"; resuming after step {progress.step}." if progress.step else ""))
        return progress

    progress = cluster.on_leader(open_folder)
    return kept, cluster.leaders(state), progress


def _is_small(plan: Plan) -> bool:
    size = (len(plan.tiles) + len(plan.val)) * plan.tiles.bytes_each
    return all(
        devices.from_all_hosts("small", size <= SMALL_SHARE * min(devices.host_memory(), devices.device_memory()))
    )


def _decoded(
    plan: Plan, mesh: Mesh, first_step: int, stack: contextlib.ExitStack, step_bytes: int = 0
) -> tuple[Iterator[Tile], Validation]:
    config, started = plan.config, time.perf_counter()
    resident = fits_on_devices(plan.tiles, mesh, step_bytes) if config.data.resident is None else config.data.resident
    loader = Loader(plan.tiles, mesh, config.batch, window_depth(config.augment), config.seed, resident, step_bytes)
    validation = Validation(plan, step_bytes)
    windows = stack.enter_context(contextlib.closing(loader.windows(first_step)))
    cluster.wait_for_all()
    first = next(windows)
    say(f"Images are {'resident' if resident else 'streamed'}; decoded in {time.perf_counter() - started:.1f} s.")
    return itertools.chain(iter([first]), windows), validation  # an iterator lets go of its list at the end


def _compiled(plan: Plan, mesh: Mesh, state: State, requests: Requests) -> Any:
    config, started = plan.config, time.perf_counter()
    window = window_shapes(plan.tiles, mesh, config.batch, window_depth(config.augment))
    arguments = state, window, np.zeros(2, np.int32), plan.schedule.as_array(0), requests.current()
    step = make_step(plan.network, plan.packing, config, plan.slots, mesh).lower(*arguments).compile()
    memory.release_freed()
    arithmetic = devices.describe_dtype(devices.compute_dtype(config.precision))
    say(f"Compiled in {time.perf_counter() - started:.1f} s for {devices.describe()}, {arithmetic}.")
    return step


def _finish(loop: Loop) -> Weights:
    weights, progress = loop.averaged_weights(), loop.progress
    if progress.streak > 1 or 2 * progress.skipped >= progress.step or not is_finite(weights):
        raise UserError(
            f"training diverged: {progress.skipped:,} of {progress.step:,} steps were non-finite and changed nothing, "
            f"so no {FINAL_WEIGHTS} is written. {DIVERGED}"
        )
    if stopped_early := loop.out_of_patience():
        best = loop.records and loop.records.folder / BEST_WEIGHTS
        arrays = read_weights(best).arrays if best and best.exists() else weights.arrays
        weights = replace(weights, arrays=cluster.leaders(arrays))
        say(f"The weights of epoch {progress.best_epoch}, which scored best, are the run's result.")
    if stopped_early or loop.request == Request.FINISH or not loop.validation.found:  # or it resumed at the very end
        loop.validation(weights)
    if (start := progress.starting_scores) and fitness(loop.validation.scores) <= fitness(start):
        warn(
            f"Training did not beat the starting weights: they scored {described(start)}, and the result "
            f"{described(loop.validation.scores)}. Keep {loop.plan.config.init}, or add images."
        )
    if loop.records is None:
        return weights
    folder = loop.records.folder
    loop.records.checkpoints.wait()
    loop.records.write_weights(FINAL_WEIGHTS, weights)
    plot_training(loop.records.log.lines, folder / run_folder.CURVES)
    loop.validation.save_sheet(folder / run_folder.PREDICTIONS)
    if progress.skipped:
        say(f"{progress.skipped:,} non-finite steps were skipped.")
    if progress.overflow:
        say(f"{progress.overflow:,} objects found no slot in their sample; data.object_slots is {loop.plan.slots}.")
    say(f"Done: {folder / FINAL_WEIGHTS}, with curves.png and predictions.jpg beside it.")
    return weights


@contextlib.contextmanager
def _memory_advice(config: Config) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        count, now = jax.device_count(), config.micro_batch or config.batch
        smaller = [size for size in range(count, now // 2 + 1, count) if config.batch % size == 0]
        advice = "Try a smaller --size or model"
        if smaller:
            parts = config.batch // smaller[-1]
            advice = f"Try --set micro_batch={smaller[-1]}, which accumulates --batch {config.batch} in {parts} parts"
            advice += f", or --batch {smaller[-1]}"
        raise UserError(f"out of device memory. {advice}; --set data.resident=false frees the images' share.") from None
