"""Start one network from the weights of another, which may know other classes."""

from typing import NamedTuple

import numpy as np

from yolojax.base.names import matching_classes
from yolojax.models.network import Network
from yolojax.models.registry import build
from yolojax.nn.arrays import Arrays, arrays_of
from yolojax.weights.stored import Weights


class Transfer(NamedTuple):
    arrays: Arrays
    afresh: list[str]  # names of arrays that took nothing from the source
    shared_classes: list[str]


def transfer(source: Weights, network: Network, classes: tuple[str, ...]) -> Transfer:
    """Keep every array that fits `network`, and in its last layers the columns of classes with the same name."""
    shared = {new: old for new, old in enumerate(matching_classes(classes, source.spec.classes)) if old >= 0}
    columns, old_columns = network.class_columns(), build(source.spec).class_columns()

    arrays, afresh = arrays_of(network), []
    for name, fresh in arrays.items():
        old = source.arrays.get(name)
        if old is not None and name in columns and name in old_columns:
            old = _with_classes(old, old_columns[name], fresh, columns[name], shared)
        if old is not None and old.shape == fresh.shape:
            arrays[name] = old
        else:
            afresh.append(name)
    carried = any(name not in afresh for name in columns)
    return Transfer(arrays, afresh, [classes[index] for index in shared] if carried else [])


def _with_classes(
    old: np.ndarray, old_columns: np.ndarray, fresh: np.ndarray, columns: np.ndarray, shared: dict[int, int]
) -> np.ndarray | None:
    """The columns of `old`, laid out as in `fresh`; a new class gets the old ones' mean. None if they don't line up."""
    others = np.setdiff1d(np.arange(fresh.shape[-1]), columns)
    old_others = np.setdiff1d(np.arange(old.shape[-1]), old_columns)
    if (old.shape[:-1], len(old_others), old_columns.shape[1]) != (fresh.shape[:-1], len(others), columns.shape[1]):
        return None
    merged = fresh.copy()
    merged[..., others] = old[..., old_others]
    merged[..., columns] = old[..., old_columns].mean(-2, keepdims=True)
    merged[..., columns[list(shared)]] = old[..., old_columns[list(shared.values())]]
    return merged
