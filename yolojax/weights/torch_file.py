"""Reading a PyTorch checkpoint without PyTorch, and without running anything from it.

A checkpoint is a zip archive of one pickle and the raw storages that its tensors view. Modules and storages can be
shared and compressed, so a small file can claim any size: every claim is checked before it is acted on.
"""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

import jax.numpy as jnp
import numpy as np
from etils import epath

from yolojax.base.errors import UserError
from yolojax.base.settings import Size
from yolojax.weights import pickles
from yolojax.weights.pickles import MAX_NAME_LENGTH, StandIn
from yolojax.weights.stored import DOWNLOAD_AGAIN, read_file

MAX_PICKLE_BYTES = 64 * 2**20
MAX_MEMBERS = 100_000  # modules and tensors, where the largest models have some 3,000
MAX_CLASSES = 30_000
MAX_NUMBERS = 75_000_000  # beyond one for each byte of the file; real files take two bytes a number, or four

YOLO_CODE = r"(models|utils|ultralytics)\..+"
LEGACY_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
STORAGE_TYPES: dict[str, Any] = {
    "torch.DoubleStorage": np.float64,
    "torch.FloatStorage": np.float32,
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.LongStorage": np.int64,
    "torch.IntStorage": np.int32,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}
# What a damaged archive, or a pickle of an unexpected shape, raises.
DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError,
    LookupError, AttributeError, TypeError, ValueError, OverflowError, RuntimeError,
)  # fmt: skip


@dataclass(frozen=True)
class TorchModel:
    tensors: dict[str, np.ndarray]  # read-only, by state-dict name, in the checkpoint's layout; floats are float32
    module_types: dict[str, str]  # dotted module name → class name; "" is the root
    classes: tuple[str, ...] | None
    source: str = "the checkpoint"  # what messages call it
    size: Size | None = None  # that of its training, if the file records it
    redirected: frozenset[str] = frozenset()  # modules whose `forward` was replaced, as `fuse()` does


class View(NamedTuple):
    """A tensor, before its storage is read."""

    storage: tuple[str, str]  # its file in the archive, and its type
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_torch(path: epath.PathLike) -> TorchModel:
    """The model in a `.pt` file: its moving average, if the file has one."""
    content = read_file(path)
    try:
        with open_archive(content) as archive:
            return read_archive(archive, str(path), MAX_NUMBERS + len(content))
    except UserError as refusal:
        cause = str(refusal)
    except DAMAGE as error:
        cause = f"it is damaged, or not a PyTorch checkpoint ({error!s:.200}); {DOWNLOAD_AGAIN}"
    raise UserError(f"cannot read {path}: {cause}")


def open_archive(content: bytes) -> zipfile.ZipFile:
    if LEGACY_MAGIC in content[:32]:
        raise UserError("it has the format of PyTorch before 1.6; load it in a later PyTorch, and save it again")
    if content.startswith(b"PK") and not zipfile.is_zipfile(io.BytesIO(content)):
        raise UserError(f"it is truncated after {len(content):,} bytes, as by a broken download; {DOWNLOAD_AGAIN}")
    return zipfile.ZipFile(io.BytesIO(content))


def read_archive(archive: zipfile.ZipFile, source: str, max_numbers: int) -> TorchModel:
    names = archive.namelist()
    folder = names[0].partition("/")[0]
    if f"{folder}/constants.pkl" in names:
        raise UserError("it is a TorchScript export; use the file that YOLO's trainer saved")
    if f"{folder}/byteorder" in names and unpacked(archive, f"{folder}/byteorder", 16) != b"little":
        raise UserError("it was written on a big-endian machine")
    checkpoint = pickles.load(unpacked(archive, f"{folder}/data.pkl", MAX_PICKLE_BYTES))
    root = find_model(checkpoint)

    views, module_types, redirected = {}, {}, set()
    for name, member in members(root):
        if is_module(member):
            module_types[name] = member.origin.rpartition(".")[2]
            redirected |= {name} if "forward" in member.state else set()
        else:
            views[name] = view_of(member, folder)
    classes, size = class_names(root.state.get("names")), trained_size(checkpoint, root)
    return TorchModel(
        read_tensors(archive, views, max_numbers), module_types, classes, source, size, frozenset(redirected)
    )


def unpacked(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile sets no bound on the others
        raise UserError(f"its '{name}' is compressed in a way that PyTorch never writes")
    if entry.file_size > limit:
        raise UserError(f"its '{name}' unpacks to {entry.file_size:,} bytes; the limit is {limit:,}")
    with archive.open(entry) as stream:
        return stream.read(entry.file_size)


def plain(thing: Any) -> Any:
    """What an ordered dict, a namespace or a node of OmegaConf holds. Anything else stays as it is."""
    if not isinstance(thing, StandIn):
        return thing
    state = thing.state if isinstance(thing.state, dict) else {}
    if thing.origin.startswith("omegaconf."):
        return state.get("_content", state.get("_val"))
    return thing.items or state


def entry_of(thing: Any, key: str) -> Any:
    entries = plain(thing)
    return entries.get(key) if isinstance(entries, dict) else None


def is_module(thing: Any) -> TypeGuard[StandIn]:
    return isinstance(thing, StandIn) and isinstance(thing.state, dict) and "_modules" in thing.state


def find_model(checkpoint: Any) -> StandIn:
    model = next(filter(is_module, (entry_of(checkpoint, "ema"), entry_of(checkpoint, "model"), checkpoint)), None)
    if model is None:
        raise UserError("it holds no whole model, perhaps a bare state dict; use the file that YOLO's trainer saved")
    if not re.fullmatch(YOLO_CODE, model.origin):
        raise UserError(f"it holds a {model.origin}, not a model of YOLOv7, YOLOv9 or Ultralytics")
    return model


def members(root: StandIn) -> Iterator[tuple[str, StandIn]]:
    """Each module and each tensor of the state dict, by its dotted name."""
    pending, count = [("", root)], 0
    while pending:
        name, member = pending.pop()
        yield name, member
        if not is_module(member):
            continue
        if not re.fullmatch(rf"{YOLO_CODE}|torch\.nn\..+", member.origin):  # its tensors don't show what it computes
            raise UserError(f"its layer '{name}' is a {member.origin}, which no model of yolojax has")
        children = [
            pair for kind in ("_parameters", "_buffers", "_modules") for pair in plain(member.state[kind]).items()
        ]
        transient = member.state.get("_non_persistent_buffers_set", [])
        transient = next(iter(transient.arguments), []) if isinstance(transient, StandIn) else transient
        count += len(children) + len(transient)
        if count > MAX_MEMBERS or len(name) > MAX_NAME_LENGTH:
            raise UserError(
                f"its modules go beyond the limit of {MAX_MEMBERS:,}, or names of {MAX_NAME_LENGTH} letters"
            )
        left_out = {key for key in transient if isinstance(key, str) and len(key) <= MAX_NAME_LENGTH}
        pending += [
            (f"{name}.{key}".removeprefix("."), child)
            for key, child in reversed(children)
            if child is not None and key not in left_out
        ]


def view_of(tensor: StandIn, folder: str) -> View:
    if tensor.origin.startswith("torch._utils._rebuild_parameter"):
        tensor = tensor.arguments[0]
    arguments = tensor.arguments[2] if "_rebuild_from_type" in tensor.origin else tensor.arguments
    storage, offset, shape, strides = arguments[:4]
    _, storage_type, key = storage[:3]
    if storage_type.origin not in STORAGE_TYPES:
        raise UserError(f"it holds tensors of the unsupported type {storage_type.origin}")
    if not len(shape) == len(strides) <= 8 or not all(n.bit_length() < 64 for n in (offset, *shape, *strides)):
        raise ValueError("a tensor has an impossible shape")
    return View((f"{folder}/data/" + key[:MAX_NAME_LENGTH], storage_type.origin), offset, tuple(shape), tuple(strides))


def read_tensors(archive: zipfile.ZipFile, views: dict[str, View], max_numbers: int) -> dict[str, np.ndarray]:
    """Each storage is read once, and the tensors stay views of it."""
    dtypes = {view.storage: np.dtype(STORAGE_TYPES[view.storage[1]]) for view in views.values()}
    stored = sum(archive.getinfo(file).file_size // min(dtype.itemsize, 4) for (file, _), dtype in dtypes.items())
    claimed = max(stored, sum(abs(math.prod(view.shape)) for view in views.values()))
    if claimed > max_numbers:
        raise UserError(f"its tensors claim {claimed:,} numbers; the limit for a file of its size is {max_numbers:,}")
    storages = {}
    for storage, dtype in dtypes.items():
        numbers = np.frombuffer(unpacked(archive, storage[0], 4 * max_numbers), dtype)
        storages[storage] = numbers.astype(np.float32, copy=False) if jnp.issubdtype(dtype, jnp.floating) else numbers
    return {name: viewed(storages[view.storage], *view[1:]) for name, view in views.items()}


def viewed(storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    last = offset + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or (all(shape) and max(last + 1, math.prod(shape)) > storage.size):
        raise ValueError(f"a tensor of shape {shape} does not fit in its storage")
    in_bytes = [stride * storage.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(storage[offset:], shape, in_bytes, writeable=False)


def class_names(names: Any) -> tuple[str, ...] | None:
    """Older code keeps a list, and newer code a dict by label."""
    names = plain(names)
    if isinstance(names, dict):
        names = [names[label] for label in sorted(names, key=int)]
    if not isinstance(names, list | tuple):
        return None
    names = [plain(name) for name in names]
    if len(names) > MAX_CLASSES or sum(len(name) for name in names if isinstance(name, str)) > MAX_PICKLE_BYTES:
        raise UserError(f"its classes go beyond the limit of {MAX_CLASSES:,}, or {MAX_PICKLE_BYTES:,} letters in all")
    if names and all(isinstance(name, str) or (isinstance(name, int) and name.bit_length() < 64) for name in names):
        return tuple(map(str, names))
    return None


def trained_size(checkpoint: Any, model: StandIn) -> Size | None:
    """Ultralytics keeps it in `train_args` and the model's `args`, and YOLOv9 in `opt`. YOLOv7 keeps none."""
    for settings in (entry_of(checkpoint, "train_args"), model.state.get("args"), entry_of(checkpoint, "opt")):
        size = plain(entry_of(settings, "imgsz"))
        sides = [plain(side) for side in size] if isinstance(size, list | tuple) else [size]
        if len(sides) in (1, 2) and all(isinstance(side, int) and side > 0 for side in sides):
            return sides[0], sides[-1]
    return None
