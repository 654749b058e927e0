"""Reference values, computed by official YOLOv9 (5b1ea9a) and by Ultralytics 8.4.190 in float64."""

from pathlib import Path

import jax.numpy as jnp

from yolojax.heads.point import Logits

REFERENCE = Path(__file__).parent / "yolov9_values"


def head_outputs(arrays, prefix) -> Logits:
    """The references keep a level's edge and class logits in one array."""
    levels = [arrays[f"{prefix}_p{level}"] for level in (3, 4, 5)]
    return Logits(tuple(jnp.array(x[..., :64]) for x in levels), tuple(jnp.array(x[..., 64:]) for x in levels))
