"""Ultralytics' side of the comparison, through its documented interface, offline: as it comes, or at its best."""

import contextlib
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from job import CORES, Figures, host_cost, one_at_a_time, peer_memory, seconds, serve, steady

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(Path.cwd())}

import torch
from ultralytics import YOLO
from ultralytics.utils import USER_CONFIG_DIR

NAMES = {"yolov8-n": "yolov8n", "gelan-t": "yolov9t", "gelan-c": "yolov9c"}
ON_GPU = torch.cuda.is_available()
FONT = Path(importlib.util.find_spec("matplotlib").origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


def exported(weights: str, size: int) -> str:
    """Its own export, made once. With dynamic shapes it leaves padding off, as it does in PyTorch."""
    if not Path("model.onnx").exists():
        YOLO(shutil.copyfile(weights, "model.pt")).export(format="onnx", imgsz=size, dynamic=True)
    return "model.onnx"


def model_for(job: SimpleNamespace, source: str) -> YOLO:
    shutil.copy(FONT, USER_CONFIG_DIR / "Arial.ttf")  # or it would download one
    model = YOLO(exported(source, job.size), task="detect") if job.variant == "onnx" else YOLO(source)
    if job.variant == "best":  # by default it leaves a core unused
        for event in ("on_train_start", "on_val_start", "on_predict_start"):
            model.add_callback(event, lambda _: torch.set_num_threads(CORES))
        # Its own `channels_last` is ignored when training on a CPU.
        model.add_callback("on_train_start", lambda trainer: trainer.model.to(memory_format=torch.channels_last))
    return model


def training_options(job: SimpleNamespace) -> dict[str, Any]:
    options = {"data": f"{job.data}/data.yaml", "imgsz": job.size, "batch": job.batch, "epochs": job.epochs}
    options |= {"val": False, "plots": False, "project": str(Path.cwd())}
    if job.variant == "best":
        options |= {"cache": "ram", "workers": CORES, "deterministic": False, "channels_last": True}
        options |= {"amp": "bf16", "compile": True} if ON_GPU else {}
    return options


def epoch_seconds(model: YOLO, options: dict[str, Any]) -> list[float]:
    stamps = []

    def stamp(_trainer: Any) -> None:
        if ON_GPU:
            torch.cuda.synchronize()
        stamps.append(time.perf_counter())

    model.add_callback("on_train_epoch_start", stamp)
    model.add_callback("on_train_epoch_end", stamp)
    model.train(**options)
    return [end - start for start, end in zip(stamps[::2], stamps[1::2], strict=True)]


def train(job: SimpleNamespace) -> Figures:
    model = model_for(job, job.weights if job.task == "fine_tune" else f"{NAMES[job.model]}.yaml")
    return steady(job, epoch_seconds(model, training_options(job) | {"close_mosaic": 0})) | peer_memory()


def fine_tune(job: SimpleNamespace) -> Figures:
    return train(job)


def fit(job: SimpleNamespace) -> Figures:
    """A whole run with `job.recipe`, from `job.weights` or from scratch, which leaves run/weights/last.pt."""
    model = model_for(job, job.weights or f"{NAMES[job.model]}.yaml")
    epochs = epoch_seconds(model, training_options(job) | {"name": "run", "seed": job.seed} | job.recipe)
    return {"epoch_seconds": statistics.mean(epochs[1:] or epochs)}


def inference_options(job: SimpleNamespace) -> dict[str, Any]:
    best = {"channels_last": True} | ({"quantize": 16} if ON_GPU else {})
    return {"imgsz": job.size, "verbose": False} | (best if job.variant == "best" else {})


def evaluate(job: SimpleNamespace) -> Figures:
    """The whole process, the second time, when its cache of the labels exists."""
    once = [sys.executable, __file__, json.dumps(vars(job) | {"task": f"{job.task}_once"})]
    first, second = (seconds(subprocess.run, once, check=True) for _ in range(2))
    return {"images_per_second": job.images / second, "first_run_s": first} | json.loads(
        Path("result.json").read_text()
    )


def folder(job: SimpleNamespace) -> Figures:
    return evaluate(job)


def folder_once(job: SimpleNamespace) -> Figures:
    options = {"save": True, "stream": True, "project": str(Path.cwd())} | inference_options(job)
    return {"boxes": sum(map(len, model_for(job, job.weights).predict(f"{job.data}/images/train", **options)))}


def evaluate_once(job: SimpleNamespace) -> Figures:
    options = {"data": f"{job.data}/data.yaml", "batch": job.batch, "plots": False, "project": str(Path.cwd())}
    return {"ap": float(model_for(job, job.weights).val(**options, **inference_options(job)).box.map)}


def predict(job: SimpleNamespace) -> Figures:
    model = model_for(job, job.weights)
    return one_at_a_time(job, lambda path: model.predict(path, **inference_options(job))[0].boxes.data.cpu())


def feed(job: SimpleNamespace) -> Figures:
    """Its trainer's own loader, in this process, for one epoch."""
    figures = {}

    def drain(trainer: Any) -> None:
        figures.update(host_cost(trainer.train_loader, job.images))
        raise InterruptedError

    model = model_for(job, f"{NAMES[job.model]}.yaml")
    model.add_callback("on_train_epoch_start", drain)
    with contextlib.suppress(InterruptedError):
        model.train(**training_options(job) | {"close_mosaic": 0, "workers": 0})
    return figures


if __name__ == "__main__":
    serve(train, fine_tune, fit, evaluate, evaluate_once, predict, folder, folder_once, feed)
