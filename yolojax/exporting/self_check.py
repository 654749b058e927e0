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
from yolojax.weights.reading import BEST_WEIGHTS, FINAL_WEIGHTS

TOLERANCE = 1e-3  # of an output's largest value; rounding stays near 1e-5, and a wrong graph is far beyond


def export(model: Program, out: str, kind: str | None, weights: str | None) -> list[str]:
    """Write `out`, in the format of its suffix unless `kind` is given, and return lines that describe it."""
    target = epath.Path(out)
    kind = kind or target.suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise UserError(f"{out}: end the name in .{', .'.join(FORMATS)}, or give one of those as --format")
    trained = [epath.Path(weights, name).resolve() for name in ("", FINAL_WEIGHTS, BEST_WEIGHTS) if weights]
    if not target.is_dir() and target.resolve() in trained:
        raise UserError(f"{out}: the export would overwrite the trained weights; choose another --out")
    check_outputs([Output(target, FORMATS[kind].is_export)])
    if kind == "safetensors" and target.suffix != ".safetensors":
        raise UserError(f"{out}: the name must end in .safetensors, or yolojax would not open the file again")
    if kind == "safetensors" and model.nms:
        raise UserError("--nms needs --format onnx or stablehlo: a safetensors file holds weights only")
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
