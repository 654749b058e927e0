"""From a PyTorch model's tensors to a network's arrays, given a table of which module is which."""

from collections.abc import Collection, Mapping

import numpy as np

from yolojax.errors import UserError
from yolojax.models.arrays import Arrays, variables
from yolojax.models.layers import Block
from yolojax.weights.torch_file import TorchModel

# Our path → their name. Ours is either a `Conv` or a single array. For a `Conv` with batch norm, theirs is a module
# with the children `conv` and `bn`, or a pair that names those two. For one without, it is the convolution itself.
Table = Mapping[str, str | tuple[str, str]]

NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def unknown_architecture(model: TorchModel, cause: str) -> UserError:
    return UserError(f"{model.source} is not an architecture that yolojax has: {cause}")


def tensor_names(table: Table, arrays: Collection[str]) -> dict[str, str]:
    """Their tensor's name for each of our `arrays` that the table covers."""
    names = {}
    for ours, theirs in table.items():
        if f"{ours}.norm.scale" in arrays:
            conv, norm = (f"{theirs}.conv", f"{theirs}.bn") if isinstance(theirs, str) else theirs
            names[f"{ours}.kernel"] = f"{conv}.weight"
            names |= {f"{ours}.norm.{our}": f"{norm}.{their}" for our, their in NORM_NAMES.items()}
        elif ours in arrays:
            names[ours] = str(theirs)
        else:
            names |= {f"{ours}.kernel": f"{theirs}.weight", f"{ours}.bias": f"{theirs}.bias"}
    return names


def in_our_layout(name: str, tensor: np.ndarray) -> np.ndarray:
    """Kernels go from OIHW to HWIO, and vectors kept as (1, c, 1, 1) become plain ones."""
    if tensor.ndim != 4:
        return tensor
    return np.ascontiguousarray(tensor.transpose(2, 3, 1, 0)) if name.endswith(".kernel") else tensor.squeeze()


def import_arrays(model: TorchModel, network: Block, table: Table, constants: tuple[str, ...] = ()) -> Arrays:
    """Every array of `network` that `table` covers. Each tensor must be used, unless its name ends in a `constant`."""
    slots = variables(network)
    names = tensor_names(table, slots)
    wanted = set(names.values())
    unused = (*constants, ".num_batches_tracked")
    faults = [f"it lacks '{name}'" for name in names.values() if name not in model.tensors]
    faults += [f"it has an extra '{name}'" for name in model.tensors if not (name in wanted or name.endswith(unused))]
    arrays = {ours: in_our_layout(ours, model.tensors[name]) for ours, name in names.items() if name in model.tensors}
    faults += [
        f"its '{names[ours]}' has the unexpected shape {model.tensors[names[ours]].shape}"
        for ours, array in arrays.items()
        if array.shape != slots[ours].shape
    ]
    if faults:
        more = f" (and {len(faults) - 1} more differences)" if faults[1:] else ""
        raise unknown_architecture(model, faults[0] + more)
    return arrays
