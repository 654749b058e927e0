"""yolojax's own `.safetensors` files."""

import json

import safetensors
import safetensors.numpy
from etils import epath

from yolojax.errors import UserError
from yolojax.files import write_whole
from yolojax.models.family import ModelSpec
from yolojax.weights.stored import Weights

FORMAT = 1


def metadata(spec: ModelSpec) -> dict[str, str]:
    described = {"size": spec.size, "classes": spec.classes, "options": dict(spec.options)}
    return {"model": spec.name} | {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}


def write(path: epath.Path, weights: Weights) -> None:
    header = metadata(weights.spec) | {"format_version": str(FORMAT), "folded": json.dumps(weights.folded)}
    arrays = {name: array.copy(order="C") for name, array in weights.arrays.items()}
    write_whole(path, safetensors.numpy.save(arrays, header))


def read(path: epath.Path) -> Weights:
    content = path.read_bytes()
    try:
        arrays = safetensors.numpy.load(content)
        # The library gives metadata for local paths only: the header is JSON, after its 8-byte length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if int(header["format_version"]) > FORMAT:
            raise UserError(f"{path}: format {header['format_version']} is newer than this yolojax; upgrade it")
        size, classes, options, folded = (json.loads(header[key]) for key in ("size", "classes", "options", "folded"))
        return Weights(ModelSpec(header["model"], tuple(size), tuple(classes), options), arrays, folded)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: not a whole safetensors file ({error})") from None
    except (KeyError, ValueError):
        raise UserError(f"{path}: not written by yolojax: its metadata names no model") from None
