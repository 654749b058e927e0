"""How each format is written, and how the written file is run again."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jaxtyping import Float

from yolojax.base.outputs import head_of
from yolojax.exporting.program import Program
from yolojax.nn.arrays import arrays_of
from yolojax.weights import native
from yolojax.weights.reading import inference_network, read_weights
from yolojax.weights.stored import Weights

Images = Float[np.ndarray, "n h w 3"]
PLATFORMS = ("cpu", "cuda", "tpu")


class Format(NamedTuple):
    write: Callable[[epath.Path, Program], None]
    run: Callable[[epath.Path, Images], Mapping[str, Any]]
    is_export: Callable[[str], bool]  # of a file that is there, which only then may be replaced


def _write_onnx(path: epath.Path, model: Program) -> None:
    from yolojax.exporting.onnx_model import onnx_model

    path.write_bytes(onnx_model(model).SerializeToString())


def _run_onnx(path: epath.Path, images: Images) -> Mapping[str, Any]:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    outputs = session.run(None, {"images": images.transpose(0, 3, 1, 2)})
    return {described.name: output for described, output in zip(session.get_outputs(), outputs, strict=True)}


def _is_our_onnx(path: str) -> bool:
    return head_of(path)[2:].startswith(b"\x12\x07yolojax")  # the producer's name follows the version


def _write_stablehlo(path: epath.Path, model: Program) -> None:
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *model.spec.size, 3), jnp.float32)
    detect = jax.vmap(lambda image: model.suppressed(model.propose(image)))
    exported = jax.export.export(jax.jit(detect), platforms=PLATFORMS)(images)
    path.write_bytes(bytes(exported.serialize()))


def _run_stablehlo(path: epath.Path, images: Images) -> Mapping[str, Any]:
    return jax.export.deserialize(bytearray(path.read_bytes())).call(images)


def _is_stablehlo(path: str) -> bool:
    return b"ML\xefR" in head_of(path)  # MLIR's bytecode starts so


def _write_safetensors(path: epath.Path, model: Program) -> None:
    native.write(path, Weights(model.spec, arrays_of(model.network), folded=True))


def _run_safetensors(path: epath.Path, images: Images) -> Mapping[str, Any]:
    weights = read_weights(path)
    return Program(weights.spec, inference_network(weights)).candidates(images)


def _is_folded(path: str) -> bool:
    return b'"folded":"true"' in head_of(path)


FORMATS = {
    "onnx": Format(_write_onnx, _run_onnx, _is_our_onnx),
    "stablehlo": Format(_write_stablehlo, _run_stablehlo, _is_stablehlo),
    "safetensors": Format(_write_safetensors, _run_safetensors, _is_folded),
}
