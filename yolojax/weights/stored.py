"""What every weight reader starts from, what it returns, and the checks that they share."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from etils import epath

from yolojax.base import files
from yolojax.base.errors import UserError
from yolojax.base.settings import Size
from yolojax.heads.interface import ModelSpec
from yolojax.nn.arrays import Arrays

MAX_FILE_BYTES = 8 * 2**30
MAX_SIDE = 8192  # of a square input; other shapes may have as many pixels
DOWNLOAD_AGAIN = "download or copy it again, and compare the sizes"


@dataclass(frozen=True)
class Weights:
    """Float32 NumPy arrays, one for each variable of the network that `spec` describes."""

    spec: ModelSpec
    arrays: Arrays
    folded: bool = False  # as are our exported files, and checkpoints that were saved after `fuse()`


def read_file(path: epath.PathLike) -> bytes:
    """From a disk or a bucket. What a failed download leaves in place of weights is refused as what it is."""
    content = files.read_bytes(str(path), MAX_FILE_BYTES)
    start = content[:512].lower()
    if not content:
        raise UserError(f"{path}: is empty, so its download was truncated; {DOWNLOAD_AGAIN}")
    if re.search(b"[\0-\x08]", start):  # as in the first bytes of every weight format
        return content
    if b"git-lfs.github.com/spec" in start:
        raise UserError(f"{path}: is a Git LFS pointer, not the weights; run `git lfs pull` in its repository")
    if b"<html" in start or start.lstrip().startswith(b"<"):
        raise UserError(f"{path}: is a saved web page (HTML), not weights; download it again, by the file's raw link")
    raise UserError(f"{path}: holds text, not weights, perhaps a server's error message; {DOWNLOAD_AGAIN}")


def check_input_size(path: epath.PathLike, size: Size) -> None:
    if math.prod(size) > MAX_SIDE**2:
        raise UserError(f"{path}: claims an input size beyond the limit of {MAX_SIDE}x{MAX_SIDE} pixels")


def check_numbers(source: epath.PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            fault = "NaN" if np.isnan(array).any() else "infinity"
        elif name.endswith((".var", ".running_var")) and (array < 0).any():
            fault = "a negative variance, which gives NaN"
        else:
            continue
        raise UserError(f"{source}: the array {name} holds {fault}; its training diverged, or the file is damaged")
