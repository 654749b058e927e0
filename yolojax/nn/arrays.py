"""A network's weights as a flat mapping from dotted names to arrays: the form that files and training use."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from flax import nnx

from yolojax.nn.layers import Block

Arrays = dict[str, Any]
BlockT = TypeVar("BlockT", bound=Block)


def _named(network: Block, kind: type) -> dict[str, Any]:
    return {".".join(map(str, path)): node for path, node in nnx.iter_graph(network) if isinstance(node, kind)}


def variables(network: Block) -> dict[str, nnx.Variable]:
    return _named(network, nnx.Variable)


def arrays_of(network: Block, kind: type[nnx.Variable] = nnx.Variable) -> Arrays:
    return {name: node.get_value() for name, node in variables(network).items() if isinstance(node, kind)}


def count_parameters(network: Block) -> int:
    return sum(array.size for array in arrays_of(network, nnx.Param).values())


def with_arrays(network: BlockT, arrays: Mapping[str, Any]) -> BlockT:
    """A copy that holds `arrays`, which may be traced, in place of its own of those names."""
    network = nnx.clone(network)
    slots = variables(network)
    for name, array in arrays.items():
        if array.shape != slots[name].shape:
            raise ValueError(f"{name} has shape {array.shape}, where the network has {slots[name].shape}")
        slots[name].set_value(array)
    return network


def named_blocks(network: Block) -> dict[str, Block]:
    """Children before their parent."""
    return _named(network, Block)


def blocks(network: Block) -> list[Block]:
    return list(named_blocks(network).values())


def initialised(network: BlockT, seed: int) -> BlockT:
    network, rng = nnx.clone(network), np.random.default_rng(seed)
    for block in blocks(network):
        block.initialise(rng)
    return network


def folded(network: BlockT) -> BlockT:
    """The inference form: no batch norm, no parallel branches, no auxiliary head."""
    network = nnx.clone(network)
    for block in blocks(network):
        block.fold()
    return network
