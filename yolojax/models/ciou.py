"""Complete IoU, the box overlap that YOLOv7 and YOLOv9 train on."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from yolojax.boxes import intersection

EPSILON = 1e-7


def ciou(predicted: Float[Array, "*#n 4"], truth: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """IoU − (distance of the centres / diagonal of the enclosing box)² − α·v, for corner boxes.

    v measures how far the aspect ratios differ, and its weight α is a constant to the gradient. ε is placed as in
    YOLOv9; YOLOv7 adds it to the heights once more inside v, which is a rounding error for any box it matches.
    """
    # One coordinate at a time: over all pairs of two lists, a last axis of 2 or 4 would waste the vector lanes.
    px1, py1, px2, py2 = jnp.unstack(predicted, axis=-1)
    tx1, ty1, tx2, ty2 = jnp.unstack(truth, axis=-1)
    pw, ph, tw, th = px2 - px1, py2 - py1 + EPSILON, tx2 - tx1, ty2 - ty1 + EPSILON

    shared = intersection(predicted, truth)
    iou = shared / (pw * ph + tw * th - shared + EPSILON)

    distance = ((px1 + px2 - tx1 - tx2) ** 2 + (py1 + py2 - ty1 - ty2) ** 2) / 4
    enclosing_width = jnp.maximum(px2, tx2) - jnp.minimum(px1, tx1)
    enclosing_height = jnp.maximum(py2, ty2) - jnp.minimum(py1, ty1)
    diagonal = enclosing_width**2 + enclosing_height**2 + EPSILON

    v = 4 / math.pi**2 * (jnp.arctan(pw / ph) - jnp.arctan(tw / th)) ** 2
    alpha = jax.lax.stop_gradient(v / (v + jnp.maximum(1 - iou, 0) + EPSILON))  # rounding can take IoU past 1
    return iou - distance / diagonal - alpha * v
