"""A network's weights as a flat mapping from dotted names to arrays: the form that files and training use."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from flax import nnx

from yolojax.models.layers import Block

Arrays = dict[str, Any]
BlockT = TypeVar("BlockT", bound=Block)


def variables(network: Block) -> dict[str, nnx.Variable]:
    nodes = nnx.iter_graph(network)
    return {".".join(map(str, path)): node for path, node in nodes if isinstance(node, nnx.Variable)}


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


def blocks(network: Block) -> list[Block]:
    """Children before their parent."""
    return [node for _, node in nnx.iter_graph(network) if isinstance(node, Block)]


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
