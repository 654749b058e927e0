"""Open any WEIGHTS argument, and turn it into a network."""

from dataclasses import replace

from etils import epath

from yolojax.base import files
from yolojax.base.errors import UserError
from yolojax.models.network import Network
from yolojax.models.registry import SHIPPED, build, list_models
from yolojax.nn.arrays import arrays_of, count_parameters, folded, with_arrays
from yolojax.weights import csp_names, darknet, native, yolov7_names
from yolojax.weights.stored import Weights, check_numbers
from yolojax.weights.torch_file import read_torch

FINAL_WEIGHTS = "model.safetensors"
BEST_WEIGHTS = "best.safetensors"
MAX_FOLDED_AWAY = 100_000_000  # parameters that a model may have beyond those of its file; PGI has up to 26 million
# By the start of a head's class name, in Ultralytics and in YOLOv9.
OTHER_TASKS = {
    "Classif": "a classification",
    "Segment": "a segmentation",
    "DSegment": "a segmentation",
    "Pose": "a pose",
    "OBB": "an oriented-box",
}


def read_weights(source: epath.PathLike, model: str | None = None) -> Weights:
    """`model` names what a Darknet file holds, or the user's own model where the file's name for it is unknown."""
    path = epath.Path(source)
    if not files.exists(str(path)):
        raise UserError(f"{path}: no such file or run folder")
    if files.is_folder(str(path)):
        if not files.exists(str(path / FINAL_WEIGHTS)):
            raise UserError(f"{path}: holds no {FINAL_WEIGHTS}; an unfinished run may have a {BEST_WEIGHTS}")
        path /= FINAL_WEIGHTS
    match path.suffix.lower():
        case ".safetensors":
            weights = native.read(path)
            if model and model not in SHIPPED and weights.spec.name not in list_models():
                weights = replace(weights, spec=replace(weights.spec, name=model))
        case ".weights":
            weights = darknet.read(path, model)
        case ".pt":
            weights = _read_pytorch(path)
        case _:
            raise UserError(f"{path}: weights are a run folder, or a .safetensors, .weights or .pt file")
    try:
        _check_shapes(weights)
    except UserError as error:
        raise UserError(f"{path}: {error!s:.1000}") from None
    check_numbers(path, weights.arrays)
    return weights


def _check_shapes(weights: Weights) -> None:
    """A blank network costs nothing until it is folded, so it is measured before that."""
    try:
        claimed = count_parameters(build(weights.spec))
    except ValueError, OverflowError:  # too large for NumPy even to describe
        claimed = None
    if claimed is None or claimed > sum(array.size for array in weights.arrays.values()) + MAX_FOLDED_AWAY:
        limit = f"the limit of {MAX_FOLDED_AWAY:,} parameters more than it holds"
        raise UserError(f"its size, classes and options describe a {weights.spec.name} beyond {limit}")
    wanted = arrays_of(_blank(weights))
    for name in sorted(wanted.keys() | weights.arrays.keys()):
        if name not in wanted or name not in weights.arrays or wanted[name].shape != weights.arrays[name].shape:
            raise UserError(f"the array {name} does not fit {weights.spec.name}")


def _read_pytorch(path: epath.Path) -> Weights:
    stored = read_torch(path)
    for start, task in OTHER_TASKS.items():
        if any(kind.startswith(start) for kind in stored.module_types.values()):
            raise UserError(f"{path}: is {task} model, not a detector; use the weights of a plain detection model")
    check_numbers(path, stored.tensors)
    for family in (csp_names, yolov7_names):
        if family.recognises(stored):
            return family.convert(stored)
    raise UserError(f"{path}: its architecture is not YOLOv7, YOLOv8, YOLOv9 or GELAN for detection")


def _blank(weights: Weights) -> Network:
    network = build(weights.spec)
    return folded(network) if weights.folded else network


def inference_network(weights: Weights) -> Network:
    """Folded, and without its auxiliary branch."""
    network = with_arrays(_blank(weights), weights.arrays)
    return network if weights.folded else folded(network)
