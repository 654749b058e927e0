"""What the sides of the comparison share. Only the standard library, since the peers have their own environment."""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

CORES = len(os.sched_getaffinity(0))
Figures = dict[str, float]


def serve(*tasks: Callable[[SimpleNamespace], Figures]) -> None:
    """Do the job that the command line describes, and leave its figures in result.json."""
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    figures = {task.__name__: task for task in tasks}[job.task](job)
    Path("result.json").write_text(json.dumps(figures))


def seconds(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def one_at_a_time(job: SimpleNamespace, detect: Callable[[str], Any]) -> Figures:
    """From a path to boxes on the host. An untimed pass over the first images meets each shape once."""
    paths = sorted(map(str, Path(job.data, "images/train").iterdir()))
    first = seconds(detect, paths[0])
    for path in paths[:100]:
        detect(path)
    return {"images_per_second": len(paths) / sum(seconds(detect, path) for path in paths), "first_call_s": first}


def host_cost(items: Iterable[Any], images: int) -> Figures:
    """Images for each second of processor time, over all threads."""
    started = time.process_time()
    for _ in items:
        pass
    return {"images_per_second": images / (time.process_time() - started)}


def steady(job: SimpleNamespace, epoch_seconds: list[float]) -> Figures:
    return {"images_per_second": job.images / statistics.median(epoch_seconds[1:]), "first_epoch_s": epoch_seconds[0]}


def peak_host_gb(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss * 1024 / 1e9


def peer_memory() -> Figures:
    import torch

    on_gpu = torch.cuda.is_available()
    return {"peak_device_gb": torch.cuda.max_memory_allocated() / 1e9} if on_gpu else {"peak_host_gb": peak_host_gb()}
