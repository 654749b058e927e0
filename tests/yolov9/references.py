"""Reference values, computed by official YOLOv9 (5b1ea9a) and by Ultralytics 8.4.190 in float64."""

from pathlib import Path

import jax.numpy as jnp

from yolojax.models.yolov9.head import HeadOutputs

REFERENCE = Path(__file__).parent / "reference"


def head_outputs(arrays, prefix) -> HeadOutputs:
    """The references keep a level's edge and class logits in one array."""
    levels = [arrays[f"{prefix}_p{level}"] for level in (3, 4, 5)]
    return HeadOutputs(tuple(jnp.array(x[..., :64]) for x in levels), tuple(jnp.array(x[..., 64:]) for x in levels))
