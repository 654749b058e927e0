"""yolojax's own `.safetensors` files."""

import json
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
import pydantic
import safetensors
import safetensors.numpy
from etils import epath
from pydantic import Field, Json, PositiveInt, StrictBool

from yolojax.base.errors import UserError
from yolojax.base.outputs import write_whole
from yolojax.heads.interface import ModelSpec
from yolojax.weights.stored import DOWNLOAD_AGAIN, Weights, check_input_size, read_file

FORMAT = 1
MAX_HEADER_BYTES = 16 * 2**20
FLOATS: dict[str, Any] = {"F16": np.float16, "BF16": jnp.bfloat16, "F32": np.float32, "F64": np.float64}


class Metadata(pydantic.BaseModel):
    """As it is read: the format holds only text."""

    format_version: int
    model: Annotated[str, Field(max_length=200)]
    size: Json[tuple[PositiveInt, PositiveInt]]
    classes: Json[Annotated[tuple[str, ...], Field(min_length=1, fail_fast=True)]]
    options: Json[dict[str, Any]]
    folded: Json[StrictBool]
    exact_size: Json[StrictBool] = False


def metadata(spec: ModelSpec) -> dict[str, str]:
    described = {"size": spec.size, "classes": spec.classes, "options": dict(spec.options)}
    return {"model": spec.name} | {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}


def write(path: epath.Path, weights: Weights) -> None:
    header = metadata(weights.spec) | {"format_version": str(FORMAT), "folded": json.dumps(weights.folded)}
    header["exact_size"] = json.dumps(weights.spec.exact_size)
    arrays = {name: array.copy(order="C") for name, array in weights.arrays.items()}
    write_whole(path, safetensors.numpy.save(arrays, header))


def read(path: epath.Path) -> Weights:
    content = read_file(path)
    header_bytes = int.from_bytes(content[:8], "little")
    if MAX_HEADER_BYTES < header_bytes < len(content):
        raise UserError(f"{path}: its header has {header_bytes:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    try:
        tensors = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        cause = f"not a whole safetensors file, but truncated or damaged ({error!s:.200})"
        raise UserError(f"{path}: {cause}; {DOWNLOAD_AGAIN}") from None
    # The library gives metadata for local paths only: the header is JSON, after its 8-byte length.
    stored = _parsed(path, content[8 : 8 + header_bytes])
    check_input_size(path, stored.size)
    arrays = {name: _float32(path, name, tensor) for name, tensor in tensors}
    spec = ModelSpec(stored.model, stored.size, stored.classes, stored.options, stored.exact_size)
    return Weights(spec, arrays, stored.folded)


def _parsed(path: epath.Path, header: bytes) -> Metadata:
    try:
        values = json.loads(header)["__metadata__"]
        version = int(values["format_version"])
    except KeyError, TypeError, ValueError, RecursionError:
        raise UserError(f"{path}: not written by yolojax: its metadata names no model") from None
    if version > FORMAT:
        raise UserError(f"{path}: format {version} is newer than this yolojax; upgrade it")
    try:
        return Metadata.model_validate(values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{path}: '{fault['loc'][0]}' in its metadata is not valid: {fault['msg']}") from None


def _float32(path: epath.Path, name: str, tensor: dict[str, Any]) -> np.ndarray:
    if tensor["dtype"] not in FLOATS:
        raise UserError(f"{path}: the array {name} has the dtype {tensor['dtype']}, not one of {', '.join(FLOATS)}")
    try:
        array = np.frombuffer(tensor["data"], FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
    except ValueError:
        raise UserError(f"{path}: the array {name} has an impossible shape") from None
    with np.errstate(over="ignore"):  # infinity is refused later, by name
        return array.astype(np.float32, copy=False)
