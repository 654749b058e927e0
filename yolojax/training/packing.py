"""Hundreds of small arrays as a few long vectors, so that the optimiser is a few kernels and a call a few buffers."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx

from yolojax.base.errors import UserError
from yolojax.base.names import within
from yolojax.nn.arrays import Arrays, variables

Packs = dict[str, Any]  # vectors, by the pack's name
Role = Literal["kernel", "bias", "scale", "statistic", "frozen"]
TRAINED = ("kernel", "bias", "scale")
ALONE = 1 << 22  # an array this long keeps a pack to itself: joining would only copy it


class Pack(NamedTuple):
    role: Role
    rate_factor: float
    shapes: dict[str, tuple[int, ...]]


class Packing:
    def __init__(
        self, network: nnx.Module, frozen: Iterable[str] = (), rate_factors: Mapping[str, float] | None = None
    ) -> None:
        named, rate_factors = variables(network), rate_factors or {}
        for setting, parts in (("freeze", frozen), ("optimizer.rate_factors", rate_factors)):
            for part in parts:
                if not any(within(name, part) for name in named):
                    choices = ", ".join(sorted({name.split(".")[0] for name in named}))
                    raise UserError(f"setting '{setting}' names no part '{part}'; the network has {choices}")
        self.packs: dict[str, Pack] = {}
        for name, variable in named.items():
            role = "frozen" if any(within(name, part) for part in frozen) else _role(name, variable)
            factor = math.prod(value for part, value in rate_factors.items() if within(name, part))
            key = name if math.prod(variable.shape) >= ALONE else f"{role} {factor}"
            self.packs.setdefault(key, Pack(role, factor, {})).shapes[name] = variable.shape
        if not self.keys(*TRAINED):
            raise UserError("setting 'freeze' leaves nothing to train")

    def keys(self, *roles: str) -> list[str]:
        return [key for key, pack in self.packs.items() if pack.role in roles]

    def pack(self, arrays: Arrays, keys: Iterable[str] | None = None) -> Packs:
        packs = {}
        for key in self.packs if keys is None else keys:
            parts = [arrays[name].ravel() for name in self.packs[key].shapes]
            packs[key] = _library(parts[0]).concatenate(parts)
        return packs

    def unpack(self, packs: Packs) -> Arrays:
        arrays: Arrays = {}
        for key, vector in packs.items():
            arrays |= cut(vector, self.packs[key].shapes)
        return arrays


def cut(vector: Any, shapes: Mapping[str, Iterable[int]]) -> Arrays:
    """The gradient of one `split` is one concatenation, where slices would each be padded and added."""
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = _library(vector).split(vector, ends[:-1])
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def _role(name: str, variable: nnx.Variable) -> Role:
    if not isinstance(variable, nnx.Param):
        return "statistic"
    return "kernel" if name.endswith("kernel") else "bias" if name.endswith("bias") else "scale"


def _library(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else jnp
