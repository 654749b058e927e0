"""The weights behind the YOLOv7 and YOLOv9 reference outputs, which are drawn from their names."""

import json
import re
import zlib
from pathlib import Path

import numpy as np


def rule_tensor(name: str, shape: list[int], gain: float) -> np.ndarray:
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if re.search(r"\.dfl2?\.conv\.weight$", name):
        return np.arange(16).reshape(shape)
    if name.endswith(".weight") and len(shape) == 4:
        return rng.standard_normal(shape) * np.sqrt(gain / np.prod(shape[1:]))
    if re.search(r"\.(weight|running_var|im\.\d\.implicit)$", name):
        return rng.uniform(0.8, 1.2, shape)
    if re.search(r"\.(bias|running_mean|ia\.\d\.implicit)$", name):
        return rng.standard_normal(shape) * 0.1
    raise ValueError(f"the rule does not cover {name}")


def rule_tensors(path: Path, gain_key: str = "gain") -> dict[str, np.ndarray]:
    """The float32 tensors that a `tensors.json` lists, in PyTorch's layout, less the batch counters."""
    listing = json.loads(path.read_text())
    tensors = {}
    for name, shape in listing["tensors"]:
        if name.endswith(".anchor_grid"):
            tensors[name] = np.reshape(listing["anchors_px"], shape)
        elif name.endswith(".anchors"):
            tensors[name] = np.array(listing["anchors_px"]) / np.array(listing["strides"])[:, None, None]
        elif not name.endswith(".num_batches_tracked"):
            tensors[name] = rule_tensor(name, shape, listing[gain_key]).astype(np.float32)
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def relative_error(found, expected) -> float:
    """The references' measure: the largest difference over the largest value."""
    assert found.shape == expected.shape
    return float(np.abs(np.asarray(found) - expected).max() / np.abs(expected).max())
