"""Box geometry. Boxes are x1, y1, x2, y2 in pixels, and every function broadcasts over leading axes."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

EPSILON = 1e-7


def sides(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 2"]:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 2"]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def from_centres(centre: Float[Array, "*n 2"], size: Float[Array, "*n 2"]) -> Float[Array, "*n 4"]:
    return jnp.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def area(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n"]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    width = jnp.minimum(a[..., 2], b[..., 2]) - jnp.maximum(a[..., 0], b[..., 0])
    height = jnp.minimum(a[..., 3], b[..., 3]) - jnp.maximum(a[..., 1], b[..., 1])
    return jnp.maximum(width, 0) * jnp.maximum(height, 0)


def iou(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """Intersection over union, with no ε. It is 0 where neither box has an area.

    For every pair of two lists, call `iou(a[:, None], b[None])`.
    """
    shared = intersection(a, b)
    union = area(a) + area(b) - shared
    return shared / jnp.where(union > 0, union, 1)


def ciou(predicted: Float[Array, "*#n 4"], truth: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """Complete IoU (arXiv 1911.08287): IoU − (distance of the centres / diagonal of the enclosing box)² − α·v.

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
