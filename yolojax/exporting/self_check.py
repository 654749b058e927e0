"""Exporting: a file reaches its place only once it has given JAX's answers."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from etils import epath

from yolojax.base.errors import UserError
from yolojax.base.outputs import Output, check_outputs, write_whole
from yolojax.base.settings import Size
from yolojax.exporting.program import Program
from yolojax.exporting.targets import FORMATS, Format, Images
from yolojax.inference.detector import Detector, Options
from yolojax.weights.reading import BEST_WEIGHTS, FINAL_WEIGHTS, read_weights
from yolojax.weights.stored import Weights

TOLERANCE = 1e-3  # of an output's largest value; rounding stays near 1e-5, and a wrong graph is far beyond


def export(weights: str, kind: str, out: str, options: Options, nms: bool, darknet_model: str | None) -> list[str]:
    """Write `out`, and return lines that describe it."""
    target = epath.Path(out)
    _check_request(epath.Path(weights), kind, target, nms, options)
    model = _model(read_weights(weights, darknet_model), options, nms)
    with tempfile.TemporaryDirectory() as scratch, jax.default_matmul_precision("highest"):
        draft = epath.Path(scratch, f"draft.{kind}")
        error = _write_and_compare(FORMATS[kind], draft, model)
        if not error <= TOLERANCE:
            raise UserError(f"{out} was not written: its outputs differ from JAX's by {error:.1e} of their range")
        content = draft.read_bytes()
    write_whole(target, content)
    height, width = model.spec.size
    return [
        f"Wrote {out} ({len(content) / 1e6:.1f} MB): {model.spec.name} at {height}x{width}, by {model.fitting}.",
        f"Its outputs equal JAX's at --size {height}x{width} to {error:.1e} of their range.",
    ]


def _check_request(weights: epath.Path, kind: str, out: epath.Path, nms: bool, options: Options) -> None:
    trained = (weights, weights / FINAL_WEIGHTS, weights / BEST_WEIGHTS)
    if not out.is_dir() and out.resolve() in [path.resolve() for path in trained]:
        raise UserError(f"{out}: the export would overwrite the trained weights; choose another --out")
    check_outputs([Output(out, FORMATS[kind].is_export)])
    if kind == "safetensors" and out.suffix != ".safetensors":
        raise UserError(f"{out}: the name must end in .safetensors, or yolojax would not open the file again")
    if kind == "safetensors" and nms:
        raise UserError("--nms needs --format onnx or stablehlo: a safetensors file holds weights only")
    if not nms and (options.score, options.iou) != (None, None):
        raise UserError("--score and --iou apply only with --nms")


def _model(weights: Weights, options: Options, nms: bool) -> Program:
    """With the size and thresholds that `predict` would use."""
    detector = Detector(weights, options)
    return Program(detector.spec, detector.network, detector.thresholds if nms else None)


def _write_and_compare(kind: Format, path: epath.Path, model: Program) -> float:
    """NMS is judged on the format's own candidates, since rounding alone can reorder two that nearly tie."""
    images = probe_images(2, model.spec.size)
    kind.write(path, replace(model, nms=None))
    candidates = kind.run(path, images)
    errors = differences(candidates, model.candidates(images))
    if model.nms:
        kind.write(path, model)
        errors += differences(kind.run(path, images), jax.jit(jax.vmap(model.suppressed))(dict(candidates)))
    return float(np.max(errors))


def probe_images(count: int, size: Size) -> Images:
    """Noise with coarse and fine detail, so that every level of a network has something to answer."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices(size)
    layers = [rng.uniform(0, 85, (count, *size, 3))[:, rows // side, columns // side] for side in (1, 6, 28)]
    return np.stack(layers).sum(0).astype(np.float32)


def differences(found: Mapping[str, Any], expected: Mapping[str, Any]) -> list[float]:
    """For each output, the largest error as a share of the largest value."""
    pairs = [(np.asarray(found[name]), np.asarray(array)) for name, array in expected.items()]
    return [np.abs(a - b).max() / (np.abs(b).max() or 1) if a.shape == b.shape else np.inf for a, b in pairs]
