"""What a run notes in its config, so as to know on resuming that it has the same data, split and starting weights."""

import base64
import hashlib
import itertools
import json
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from yolojax.base import files
from yolojax.base.console import say
from yolojax.base.errors import UserError
from yolojax.config import Config
from yolojax.data.dataset import Dataset, Sample
from yolojax.data.images import IMAGE_SUFFIXES
from yolojax.data.sources import Data
from yolojax.data.splits import Division
from yolojax.weights.reading import FINAL_WEIGHTS, read_weights
from yolojax.weights.stored import Weights, read_file

# Runs that keep no `held_out` chose it by names alone, and took only these files for images.
FORMAT_1_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}


def division_of(stored: Config) -> Division:
    if "held_out" not in stored.fingerprints:
        return Division(pooled=None)
    count, _, bits = stored.fingerprints["held_out"].partition(" ")
    try:
        held_out = (
            np.unpackbits(np.frombuffer(base64.b64decode(bits), np.uint8), count=int(count)).astype(bool)
            if bits
            else None
        )
    except ValueError, MemoryError:
        raise UserError(f"{stored.out}: 'fingerprints.held_out' in its config is damaged") from None
    return Division(held_out, pooled="pooled" in stored.fingerprints)


def of_data(data: Data, train: Dataset, val: Dataset, stored: Config | None) -> tuple[dict[str, str], list[str]]:
    """The fingerprints; and the rules that make a stored run's data read differently now, which excuse a difference."""
    held_out, pooled = data.division
    bits = "" if held_out is None else f"{len(held_out)} {base64.b64encode(np.packbits(held_out).tobytes()).decode()}"
    fingerprints = {"data": f"{fingerprint(train)} {fingerprint(val)}", "held_out": bits}
    fingerprints |= {"pooled": "yes"} if pooled else {}
    if pooled:
        say("Note: this run began before its data's folders were taken for splits, and keeps the split that it had.")
    if stored is None or "held_out" in stored.fingerprints or stored.fingerprints.get("data") == fingerprints["data"]:
        return fingerprints, []
    suffixes = {files.suffix(sample.name) for sample in train.samples + val.samples}
    revisions = data.revisions | {f"{suffix} images" for suffix in suffixes & (IMAGE_SUFFIXES - FORMAT_1_SUFFIXES)}
    return fingerprints, sorted(revisions | ({"new scenes"} if stored.data.source == "shapes-dense" else set()))


def of_init(config: Config, init: Weights | None, stored: Config | None) -> dict[str, str]:
    """A run that resumes has no use for the weights, so it opens them only if their file is another."""
    if config.init is None:
        return {"init": ""}
    before = {key: value for key, value in stored.fingerprints.items() if key.startswith("init")} if stored else {}
    try:
        path = f"{config.init}/{FINAL_WEIGHTS}" if files.is_folder(config.init) else config.init
        of_file = f"{zlib.crc32(read_file(path)):08x}"
        if before.get("init_file") == of_file:
            return before
        arrays = (init or read_weights(config.init, config.model)).arrays
    except UserError:
        if stored is None or stored.init != config.init:
            raise
        return before
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return {"init": f"{checksum:08x}", "init_file": of_file}


_SAMPLES_A_TASK = 256


def fingerprint(dataset: Dataset) -> str:
    """Changes with the images, their order, the labels or the classes; not when the folder is moved or copied."""
    chunks = itertools.batched(dataset.samples, _SAMPLES_A_TASK, strict=False)
    with ThreadPoolExecutor() as pool:  # stamps wait on the disk or the bucket
        digests = list(pool.map(_digest, chunks))
    return hashlib.sha256(json.dumps([dataset.classes, digests]).encode()).hexdigest()[:32]


def _digest(samples: Sequence[Sample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(f"{sample.picture.stamp()} {len(sample.labels)}".encode())
        for values in (sample.boxes, sample.labels, sample.difficult, sample.crowd):
            digest.update(values.astype(np.float32).tobytes())
    return digest.hexdigest()
