"""yolojax's side of the comparison. Training and evaluation go through the real commands."""

import itertools
import json
import os
import re
import resource
import statistics
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from job import Figures, host_cost, one_at_a_time, peak_host_gb, seconds, serve, steady

# Ultralytics' heads: no groups, and a narrower class tower on the smallest model.
PEER_HEADS = {"gelan-t": ["options.box_groups=1", "options.class_width=80"], "gelan-c": ["options.box_groups=1"]}


def command(name: str, *arguments: Any) -> str:
    return subprocess.check_output([sys.executable, "-m", f"yolojax.{name}", *map(str, arguments)], text=True)


def train(job: SimpleNamespace) -> Figures:
    """With an empty compilation cache; then resumed at its end, which only finds the step in that cache."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path("compiled").absolute())
    settings = ["augment.close_mosaic=0", "logging.every_steps=1000000", "logging.validate_epochs=1000"]
    settings += PEER_HEADS.get(job.model, []) + (["optimizer.name=sgd"] if job.model == "yolov1" else [])
    sizes = ["--size", job.size, "--batch", job.batch, "--epochs", job.epochs]
    start = ("--init", job.weights) if job.task == "fine_tune" else ("--model", job.model)
    arguments = *start, "--data", job.data, *sizes, "--out", "run", "--set", *settings
    said, again = (command("train", *arguments) for _ in range(2))
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    figures = steady(job, [job.images / line["images_per_second"] for line in lines])
    figures["input_wait"] = statistics.mean(line["input_wait"] for line in lines[1:])
    figures["decode_s"] = float(re.findall(r"decoded in ([\d.]+)", said)[0])
    figures["compile_s"], figures["cached_compile_s"] = map(float, re.findall(r"Compiled in ([\d.]+)", said + again))
    figures["matrix_rate_share"] = figures["images_per_second"] * image_at_matrix_rate("run")
    if "peak_memory_bytes" not in lines[-1]:
        return figures | {"peak_host_gb": peak_host_gb(resource.RUSAGE_CHILDREN)}
    resident = job.images * job.size**2 * 3 if "resident" in said else 0
    return figures | {"peak_device_gb": (lines[-1]["peak_memory_bytes"] - resident) / 1e9}


def fine_tune(job: SimpleNamespace) -> Figures:
    return train(job)


def image_at_matrix_rate(run: str) -> float:
    """The seconds that training on one image would take at the rate of a large matrix product."""
    from yolojax.base import devices
    from yolojax.models.registry import build
    from yolojax.nn.flops import training_flops
    from yolojax.training.speed import matrix_rate
    from yolojax.weights.reading import read_weights

    spec = read_weights(run).spec
    return training_flops(build(spec), spec.size) / matrix_rate(devices.compute_dtype())


def evaluate(job: SimpleNamespace) -> Figures:
    """The whole process, the second time."""
    arguments = job.weights, "--data", job.data, "--size", job.size, "--json", "scores.json"
    first, second = (seconds(command, "evaluate", *arguments) for _ in range(2))
    ap = json.loads(Path("scores.json").read_text())["ap"]
    return {"images_per_second": job.images / second, "first_run_s": first, "ap": ap}


def predict(job: SimpleNamespace) -> Figures:
    import yolojax

    return one_at_a_time(job, yolojax.load(job.weights, size=job.size))


def folder(job: SimpleNamespace) -> Figures:
    """The whole process, the second time, with the drawn images saved."""
    arguments = job.weights, f"{job.data}/images/train", "--size", job.size
    first, second = (seconds(command, "predict", *arguments) for _ in range(2))
    return {"images_per_second": job.images / second, "first_run_s": first}


def feed(job: SimpleNamespace) -> Figures:
    """The second epoch. Streamed, it keeps no decoded image, as on a set far larger than memory."""
    import jax

    from yolojax.augment.batch import MOSAIC_DEPTH
    from yolojax.base import devices
    from yolojax.data.loader import Loader
    from yolojax.data.sources import open_data
    from yolojax.data.tiles import Tiles

    tiles = Tiles(open_data(job.data, splits=["train"]).splits["train"], (job.size, job.size), letterbox=True)
    source = Loader(tiles, devices.batch_mesh(), job.batch, MOSAIC_DEPTH, 0, resident=job.variant != "streamed")
    source.tiles = tiles  # without the cache
    windows, steps = map(jax.block_until_ready, source.windows(0)), job.images // job.batch
    host_cost(itertools.islice(windows, steps), job.images)
    return host_cost(itertools.islice(windows, steps), job.images)


if __name__ == "__main__":
    serve(train, fine_tune, evaluate, predict, folder, feed)
