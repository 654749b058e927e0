"""Telling whether a data set is still the one that a run began with."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from yolojax.data.dataset import Dataset, Sample

_SAMPLES_A_TASK = 256


def fingerprint(dataset: Dataset) -> str:
    """Changes with the images, their order, the labels or the classes; not when the folder is moved or copied."""
    chunks = [dataset.samples[start : start + _SAMPLES_A_TASK] for start in range(0, len(dataset), _SAMPLES_A_TASK)]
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
