"""Open any WEIGHTS argument, and turn it into a network."""

from etils import epath

from yolojax.errors import UserError
from yolojax.models.arrays import arrays_of, folded, with_arrays
from yolojax.models.family import Network
from yolojax.models.table import build
from yolojax.weights import darknet, native, yolov7, yolov9
from yolojax.weights.stored import Weights
from yolojax.weights.torch_file import read_torch

FINAL_WEIGHTS = "model.safetensors"
BEST_WEIGHTS = "best.safetensors"


def read_weights(source: epath.PathLike, model: str | None = None) -> Weights:
    """`model` is needed for Darknet files only."""
    path = epath.Path(source)
    if not path.exists():
        raise UserError(f"{path}: no such file or run folder")
    if path.is_dir():
        if not (path / FINAL_WEIGHTS).exists():
            raise UserError(f"{path}: holds no {FINAL_WEIGHTS}; an unfinished run may have a {BEST_WEIGHTS}")
        path /= FINAL_WEIGHTS
    match path.suffix.lower():
        case ".safetensors":
            weights = native.read(path)
        case ".weights":
            weights = darknet.read(path, model)
        case ".pt":
            weights = _read_pytorch(path)
        case _:
            raise UserError(f"{path}: weights are a run folder, or a .safetensors, .weights or .pt file")
    wanted = arrays_of(_blank(weights))
    for name in sorted(wanted.keys() | weights.arrays.keys()):
        if name not in wanted or name not in weights.arrays or wanted[name].shape != weights.arrays[name].shape:
            raise UserError(f"{path}: the array {name} does not fit {weights.spec.name}")
    return weights


def _read_pytorch(path: epath.Path) -> Weights:
    stored = read_torch(path)
    for family in (yolov9, yolov7):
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
