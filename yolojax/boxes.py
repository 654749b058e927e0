"""Box geometry. Boxes are x1, y1, x2, y2, and every function broadcasts over leading axes."""

import jax.numpy as jnp
from jaxtyping import Array, Float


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
    """Intersection over union, with no ε; 0 where neither box has an area."""
    shared = intersection(a, b)
    union = area(a) + area(b) - shared
    return shared / jnp.where(union > 0, union, 1)
