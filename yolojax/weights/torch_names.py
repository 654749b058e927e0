"""From a PyTorch model's tensors to a network's arrays, given a table of which module is which."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from yolojax.base.errors import UserError
from yolojax.heads.interface import ModelSpec
from yolojax.models.network import Network
from yolojax.models.registry import build
from yolojax.nn.arrays import Arrays, arrays_of, folded, named_blocks, variables, with_arrays
from yolojax.weights.stored import Weights, check_input_size
from yolojax.weights.torch_file import MAX_CLASSES, TorchModel

# Our path → their name. Ours is either a `Conv` or a single array. For a `Conv` with batch norm, theirs is a module
# with the children `conv` and `bn`, or a pair that names those two. For one without, it is the convolution itself.
Table = Mapping[str, str | tuple[str, str]]

NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def unknown_architecture(model: TorchModel, cause: str) -> UserError:
    return UserError(f"{model.source} is not an architecture that yolojax has: {cause}")


def network_for(model: TorchModel, spec: ModelSpec) -> Network:
    try:
        return build(spec)
    except UserError as error:
        raise unknown_architecture(model, str(error)) from None


def class_names(model: TorchModel, count: int) -> tuple[str, ...]:
    """For a head of `count` classes. They are numbered if the file's names do not fit."""
    if not 0 < count <= MAX_CLASSES:
        raise UserError(f"{model.source} has a head of {count:,} classes; the limit is 1 to {MAX_CLASSES:,}")
    return model.classes if model.classes and len(model.classes) == count else tuple(map(str, range(count)))


def tensor_names(table: Table, arrays: Collection[str], tensors: Collection[str]) -> dict[str, str]:
    """Their tensor's name for each of our `arrays` that the table covers.

    A fused convolution has a bias in place of its batch norm, and gets the names of our folded one.
    """
    names = {}
    for ours, theirs in table.items():
        if f"{ours}.norm.scale" in arrays:
            conv, norm = (f"{theirs}.conv", f"{theirs}.bn") if isinstance(theirs, str) else theirs
            names[f"{ours}.kernel"] = f"{conv}.weight"
            if f"{conv}.bias" in tensors:
                names[f"{ours}.bias"] = f"{conv}.bias"
            else:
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
    return tensor.transpose(2, 3, 1, 0) if name.endswith(".kernel") else tensor.squeeze()


def imported(model: TorchModel, network: Network, table: Table, unused: tuple[str, ...]) -> Weights:
    """What `table` leaves out stays blank, and so does nothing. If any layer is fused, the result is folded."""
    spec = network.head.spec
    if model.size:  # as their trainers round it
        height, width = (-(-side // network.stride) * network.stride for side in model.size)
        spec = replace(spec, size=(height, width))
        check_input_size(model.source, spec.size)
    slots = variables(network)
    names = tensor_names(table, slots, model.tensors)
    fused = [name.removesuffix(".bias") for name in names if name not in slots]
    shapes = {name: slot.shape for name, slot in slots.items()}
    shapes |= {f"{conv}.bias": shapes[f"{conv}.norm.bias"] for conv in fused}
    arrays = checked_arrays(model, names, shapes, unused)
    if fused:
        parts = named_blocks(network)
        for conv in fused:
            parts[conv].fold()
        arrays = arrays_of(folded(with_arrays(network, arrays)))
    else:
        arrays = arrays_of(network) | arrays
    return Weights(spec, {name: np.array(array, np.float32, order="C") for name, array in arrays.items()}, bool(fused))


def checked_arrays(
    model: TorchModel, names: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]], unused: tuple[str, ...]
) -> Arrays:
    """Views of the tensors in `names`. Each of the model's must be there, unless its name has an `unused` ending."""
    wanted, unused = set(names.values()), (*unused, ".num_batches_tracked")
    faults = [f"it lacks '{name}'" for name in names.values() if name not in model.tensors]
    faults += [f"it has an extra '{name}'" for name in model.tensors if not (name in wanted or name.endswith(unused))]
    arrays = {ours: in_our_layout(ours, model.tensors[name]) for ours, name in names.items() if name in model.tensors}
    faults += [
        f"its '{names[ours]}' has the unexpected shape {model.tensors[names[ours]].shape}"
        for ours, array in arrays.items()
        if array.shape != shapes[ours]
    ]
    if faults:
        more = f" (and {len(faults) - 1} more differences)" if faults[1:] else ""
        raise unknown_architecture(model, faults[0] + more)
    return arrays
