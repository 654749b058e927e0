"""A network's weights as a flat mapping from dotted names to arrays: the form that files and training use."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flax import nnx

from yolojax.base.names import within
from yolojax.nn.layers import Block

Arrays = dict[str, Any]


def _named(network: nnx.Module, kind: type) -> list[tuple[str, Any]]:
    """Under their stored names and in the order of those, with children before their parent."""

    def stored(path: tuple) -> str:
        name = "".join(f"{part}." for part in path)
        old, new = next((pair for pair in getattr(network, "stored_as", ()) if name.startswith(pair[0])), ("", ""))
        return (new + name.removeprefix(old))[:-1]

    named = [(stored(path), node) for path, node in nnx.iter_graph(network) if isinstance(node, kind)]
    return sorted(named, key=lambda item: [*(_in_order(part) for part in item[0].split(".") if part), "~"])


def _in_order(part: str) -> str:
    return part.zfill(6) if part.isdigit() else part


def variables(network: nnx.Module) -> dict[str, nnx.Variable]:
    """Less the state of Flax's random streams, which each step seeds afresh."""
    return {name: node for name, node in _named(network, nnx.Variable) if not isinstance(node, nnx.RngState)}


def arrays_of(network: nnx.Module, kind: type[nnx.Variable] = nnx.Variable) -> Arrays:
    return {name: node.get_value() for name, node in variables(network).items() if isinstance(node, kind)}


def count_parameters(network: nnx.Module) -> int:
    return sum(array.size for array in arrays_of(network, nnx.Param).values())


def with_arrays[ModuleT: nnx.Module](network: ModuleT, arrays: Mapping[str, Any]) -> ModuleT:
    """A copy that holds `arrays`, which may be traced, in place of its own of those names."""
    network = nnx.clone(network)
    slots = variables(network)
    for name, array in arrays.items():
        if array.shape != slots[name].shape:
            raise ValueError(f"{name} has shape {array.shape}, where the network has {slots[name].shape}")
        slots[name].set_value(array)
    return network


def named_blocks(network: nnx.Module) -> dict[str, Block]:
    return dict(_named(network, Block))


def in_training_mode[ModuleT: nnx.Module](network: ModuleT, frozen: Iterable[str] = ()) -> ModuleT:
    """A copy whose `frozen` parts alone keep their batch statistics."""
    network = nnx.clone(network)
    network.train()
    for name, module in _named(network, nnx.Module):
        if hasattr(module, "use_running_average") and any(within(name, part) for part in frozen):
            module.use_running_average = True
    return network


def initialised[ModuleT: nnx.Module](network: ModuleT, seed: int) -> ModuleT:
    network, rng = nnx.clone(network), np.random.default_rng(seed)
    for _, block in _named(network, Block):
        block.initialise(rng)
    return network


def folded[ModuleT: nnx.Module](network: ModuleT) -> ModuleT:
    """The inference form: no batch norm, no parallel branches, no auxiliary head."""
    network = nnx.clone(network)
    for block in [node for _, node in nnx.iter_graph(network) if isinstance(node, Block)]:
        block.fold()
    return network
