"""Reading a PyTorch checkpoint without PyTorch, and without running anything from it.

A checkpoint is a zip archive of one pickle and the raw storages that its tensors view. Each class or function that the
pickle names is replaced by a stand-in that only remembers what it was given, and the model is read from those.
"""

import math
import pickle
import re
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeGuard

import jax.numpy as jnp
import numpy as np

from yolojax.errors import UserError

YOLO_CODE = r"(models|utils|ultralytics)\..+"
ALLOWED = re.compile(
    "|".join(
        [
            YOLO_CODE,
            r"torch\.nn\.(modules|parameter)\..+",
            r"torch\.(_utils|_tensor)\._rebuild_\w+",
            r"torch\.(\w+Storage|Tensor|Size|device|b?float\d+|u?int\d+|bool)",
            r"numpy\.(dtype|ndarray|_?core\.multiarray\.(_reconstruct|scalar))",
            r"pathlib\.(_local\.)?\w*Path",
            r"argparse\.Namespace|types\.SimpleNamespace|collections\.defaultdict|datetime\.\w+",
            r"builtins\.(object|dict|list|tuple|frozenset|bytes|bytearray|int|long|float|x?range|slice|getattr)",
            r"_codecs\.encode|copyreg\._reconstructor|dill\._dill\._load_type",
        ]
    )
)
CONTAINERS = {"collections.OrderedDict": OrderedDict, "builtins.set": set}
PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}  # protocol 2 still spells them so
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
MOST_MODULES = 100_000  # modules can be shared, so a small file can describe an endless tree
# What a damaged archive, or a pickle of an unexpected shape, raises.
DAMAGE = (
    zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError,
    LookupError, AttributeError, TypeError, ValueError, OverflowError, RuntimeError, MemoryError,
)  # fmt: skip


@dataclass(frozen=True)
class TorchModel:
    tensors: dict[str, np.ndarray]  # by state-dict name, in the checkpoint's layout; floats are float32
    module_types: dict[str, str]  # dotted module name → class name; "" is the root
    classes: tuple[str, ...] | None
    source: str = "the checkpoint"  # what messages call it


class StandIn:
    """Takes the place of a class or function, and of whatever calling it would have made."""

    origin: ClassVar[str]
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Stand-ins for mappings drop their items."""


class InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        origin = f"{PYTHON_2_MODULES.get(module, module)}.{name}"
        if origin in CONTAINERS:
            return CONTAINERS[origin]
        if not ALLOWED.fullmatch(origin):
            raise UserError(f"it names '{origin}', which is no part of a YOLO checkpoint; nothing from it was run")
        return type(name, (StandIn,), {"origin": origin})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read_torch(path: str | Path) -> TorchModel:
    """The model in a `.pt` file: its moving average, if the file has one."""
    try:
        with zipfile.ZipFile(path) as archive:
            return read_archive(archive, str(path))
    except UserError as refusal:
        cause = str(refusal)
    except OSError as error:
        cause = error.strerror or str(error)
    except DAMAGE as error:
        cause = f"it is truncated, damaged or not a checkpoint of PyTorch 1.6 or later ({error})"
    raise UserError(f"cannot read {path}: {cause}")


def read_archive(archive: zipfile.ZipFile, source: str) -> TorchModel:
    folder = archive.namelist()[0].partition("/")[0]
    if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
        raise UserError("it was written on a big-endian machine")
    with archive.open(f"{folder}/data.pkl") as stream:
        root = find_model(InertUnpickler(stream).load())

    tensors, module_types = {}, {}
    for count, (prefix, module) in enumerate(walk(root)):
        if count > MOST_MODULES:
            raise ValueError(f"more than {MOST_MODULES} modules")
        module_types[prefix.removesuffix(".")] = type(module).__name__
        for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items():
            if tensor is not None and name not in module.state.get("_non_persistent_buffers_set", ()):
                tensors[prefix + name] = read_tensor(tensor, archive, folder)
    return TorchModel(tensors, module_types, class_names(root.state.get("names")), source)


def is_module(thing: Any) -> TypeGuard[StandIn]:
    return isinstance(thing, StandIn) and isinstance(thing.state, dict) and "_modules" in thing.state


def find_model(content: Any) -> StandIn:
    model = (content.get("ema") or content.get("model")) if isinstance(content, dict) else content
    if not is_module(model):
        raise UserError("it holds no whole model, perhaps a bare state dict; use the file that YOLO's trainer saved")
    if not re.fullmatch(YOLO_CODE, model.origin):
        raise UserError(f"it holds a {model.origin}, not a model of YOLOv7, YOLOv9 or Ultralytics")
    return model


def walk(module: StandIn, prefix: str = "") -> Iterator[tuple[str, StandIn]]:
    yield prefix, module
    for name, child in module.state["_modules"].items():
        if child is not None:
            yield from walk(child, f"{prefix}{name}.")


def read_tensor(tensor: StandIn, archive: zipfile.ZipFile, folder: str) -> np.ndarray:
    if tensor.origin.startswith("torch._utils._rebuild_parameter"):
        tensor = tensor.arguments[0]
    (_, storage_type, key, *_), offset, shape, strides, *_ = tensor.arguments
    if storage_type.origin not in STORAGE_TYPES:
        raise UserError(f"it holds tensors of the unsupported type {storage_type.origin}")
    storage = np.frombuffer(archive.read(f"{folder}/data/{key}"), STORAGE_TYPES[storage_type.origin])
    last = offset + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))
    if min((offset, *shape, *strides)) < 0 or (all(shape) and max(last + 1, math.prod(shape)) > storage.size):
        raise ValueError(f"a tensor of shape {shape} does not fit in its storage")
    view = np.lib.stride_tricks.as_strided(storage[offset:], shape, [stride * storage.itemsize for stride in strides])
    return view.astype(np.float32 if jnp.issubdtype(view.dtype, jnp.floating) else view.dtype, order="C")


def class_names(names: Any) -> tuple[str, ...] | None:
    """Older code keeps a list, and newer code a dict by label."""
    if isinstance(names, dict):
        names = [names[label] for label in sorted(names, key=int)]
    if isinstance(names, list | tuple) and names and all(isinstance(name, str | int) for name in names):
        return tuple(map(str, names))
    return None
