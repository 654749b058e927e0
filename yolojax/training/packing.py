"""Hundreds of arrays as a few dozen, so that a step launches few kernels and takes few buffers.

Arrays that train alike share a pack. Vectors are joined, and kernels of one shape are stacked on a new first axis.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from yolojax.base import devices
from yolojax.base.errors import UserError
from yolojax.base.names import within
from yolojax.config import Config
from yolojax.models.network import Network
from yolojax.nn.arrays import Arrays, variables

Shapes = Mapping[str, tuple[int, ...]]
ALONE = 1 << 22  # an array this long keeps a pack to itself, since stacking would only copy it


class Pack(NamedTuple):
    """What a pack's arrays have in common. It is the pack's key in every tree, and masks select by it."""

    role: str  # "kernel", "bias", "other" for any other parameter, "statistic" or "frozen"
    rate_factor: float
    scores_classes: bool  # the last layers
    shape: tuple[int, ...]  # empty for joined vectors and scalars
    alone: str  # the name of a large array


Packs = dict[Pack, Any]


def _kept_statistics(network: nnx.Module, config: Config) -> list[str]:
    """The batch norms that keep their running statistics in training."""
    norms = {name.rpartition(".")[0] for name, array in variables(network).items() if isinstance(array, nnx.BatchStat)}
    keeps = config.transfer.keep_statistics
    return [name for name in norms if _in(name, config.freeze) or (keeps and not _in(name, config.transfer.fresh))]


class Packing:
    def __init__(self, network: nnx.Module, config: Config) -> None:
        named, factors = variables(network), config.optimizer.rate_factors
        for setting, parts in (("freeze", config.freeze), ("optimizer.rate_factors", factors)):
            for part in parts:
                if not any(within(name, part) for name in named):
                    choices = ", ".join(sorted({name.split(".")[0] for name in named}))
                    raise UserError(f"setting '{setting}' names no part '{part}'; the network has {choices}")
        shapes = {name: variable.shape for name, variable in named.items()}
        columns = network.class_columns() if isinstance(network, Network) else {}
        self.kept_statistics = set(_kept_statistics(network, config))
        self.members: dict[Pack, dict[str, tuple[int, ...]]] = {}
        for name, shape in shapes.items():
            role = "frozen" if _in(name, config.freeze) else _role(name, named[name])
            role = "frozen" if role == "statistic" and name.rpartition(".")[0] in self.kept_statistics else role
            factor = math.prod(value for part, value in factors.items() if within(name, part))
            factor *= config.transfer.fresh_factor if name not in columns and _in(name, config.transfer.fresh) else 1
            alone = name if math.prod(shape) >= ALONE else ""
            pack = Pack(role, factor, name in columns, shape if len(shape) > 1 else (), alone)
            self.members.setdefault(pack, {})[name] = shape
        self.statistics = [pack for pack in self.members if pack.role == "statistic"]
        self.trained = [pack for pack in self.members if pack.role not in ("statistic", "frozen")]
        if not self.trained:
            raise UserError("setting 'freeze' leaves nothing to train")
        new = np.isin(network.head.spec.classes if isinstance(network, Network) else (), config.transfer.new_classes)
        masks = {
            name: np.isin(np.arange(shapes[name][-1]), own[new]).reshape(*(1,) * (len(shapes[name]) - 1), -1)
            for name, own in columns.items()
        }
        self.new_columns = self.pack(masks, [pack for pack in self.trained if pack.scores_classes])

    def pack(self, arrays: Arrays, packs: Iterable[Pack]) -> Packs:
        """An array that goes with a kernel, such as its optimiser's state, need not have the kernel's shape."""
        parts = {pack: [arrays[name] for name in self.members[pack]] for pack in packs}
        return {pack: join(own, own[0].shape if pack.shape else ()) for pack, own in parts.items()}

    def unpack(self, packs: Packs) -> Arrays:
        arrays: Arrays = {}
        for pack, joined in packs.items():
            arrays |= cut(
                joined, dict.fromkeys(self.members[pack], joined.shape[1:]) if pack.shape else self.members[pack]
            )
        return arrays


def join(arrays: Iterable[Any], shape: tuple[int, ...] = ()) -> Any:
    parts = [array.reshape(-1, *shape) for array in arrays]
    return parts[0].__array_namespace__().concatenate(parts)


def cut(joined: Any, shapes: Shapes) -> Arrays:
    """The arrays that `join` joined, from a vector or a stack."""
    lengths = [math.prod(shape) // math.prod(joined.shape[1:]) for shape in shapes.values()]
    starts = np.cumsum([0, *lengths[:-1]], dtype=np.int32)
    if isinstance(joined, np.ndarray) or devices.platform() != "cpu":
        parts = joined.__array_namespace__().split(joined, starts[1:])
    else:  # With their starts hidden from the compiler, slices of one length share their machine code.
        hidden = zip(jax.lax.optimization_barrier(list(starts)), lengths, strict=True)
        parts = [jax.lax.dynamic_slice_in_dim(joined, *span, allow_negative_indices=False) for span in hidden]
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def _in(name: str, parts: Iterable[str]) -> bool:
    return any(within(name, part) for part in parts)


def _role(name: str, variable: nnx.Variable) -> str:
    if not isinstance(variable, nnx.Param):
        return "statistic"
    return "kernel" if name.endswith("kernel") else "bias" if name.endswith("bias") else "other"
