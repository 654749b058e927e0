"""Hundreds of arrays as a few dozen, so that a step launches few kernels and takes few buffers.

Arrays that train alike share a pack. Vectors are joined, and kernels of one shape are stacked on a new first axis.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from yolojax.base import devices
from yolojax.base.errors import UserError
from yolojax.base.names import within
from yolojax.config import Config
from yolojax.nn.arrays import Arrays, variables

Shapes = Mapping[str, tuple[int, ...]]
ALONE = 1 << 22  # an array this long keeps a pack to itself, since stacking would only copy it


class Pack(NamedTuple):
    """What a pack's arrays have in common. It is the pack's key in every tree, and masks select by it."""

    role: str  # "kernel", "bias", "other" for any other parameter, "statistic" or "frozen"
    rate_factor: float
    label: str  # given by the optimiser
    shape: tuple[int, ...]  # empty for joined vectors and scalars
    alone: str  # the name of a large array


Packs = dict[Pack, Any]


class Packing:
    def __init__(self, network: nnx.Module, config: Config, label: Callable[[str, Shapes], str]) -> None:
        named, factors = variables(network), config.optimizer.rate_factors
        for setting, parts in (("freeze", config.freeze), ("optimizer.rate_factors", factors)):
            for part in parts:
                if not any(within(name, part) for name in named):
                    choices = ", ".join(sorted({name.split(".")[0] for name in named}))
                    raise UserError(f"setting '{setting}' names no part '{part}'; the network has {choices}")
        shapes = {name: variable.shape for name, variable in named.items()}
        self.members: dict[Pack, dict[str, tuple[int, ...]]] = {}
        for name, shape in shapes.items():
            role = "frozen" if any(within(name, part) for part in config.freeze) else _role(name, named[name])
            factor = math.prod(value for part, value in factors.items() if within(name, part))
            alone = name if math.prod(shape) >= ALONE else ""
            pack = Pack(role, factor, label(name, shapes), shape if len(shape) > 1 else (), alone)
            self.members.setdefault(pack, {})[name] = shape
        self.statistics = [pack for pack in self.members if pack.role == "statistic"]
        self.trained = [pack for pack in self.members if pack.role not in ("statistic", "frozen")]
        if not self.trained:
            raise UserError("setting 'freeze' leaves nothing to train")

    def pack(self, arrays: Arrays, packs: Iterable[Pack]) -> Packs:
        return {pack: join((arrays[name] for name in self.members[pack]), pack.shape) for pack in packs}

    def unpack(self, packs: Packs) -> Arrays:
        return {name: array for pack in packs for name, array in cut(packs[pack], self.members[pack]).items()}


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


def _role(name: str, variable: nnx.Variable) -> str:
    if not isinstance(variable, nnx.Param):
        return "statistic"
    return "kernel" if name.endswith("kernel") else "bias" if name.endswith("bias") else "other"
