"""Greedy per-class non-maximum suppression, exact, on the device, with static shapes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import iou
from yolojax.ranking import top_entries

MOST_CANDIDATES = 30_000


class Kept(NamedTuple):
    """What NMS keeps, best first. Rows of padding come last, with a score of -1 and otherwise zeros."""

    indices: Int[Array, "*batch n"]
    scores: Float[Array, "*batch n"]
    labels: Int[Array, "*batch n"]

    def take(self, values: Float[Array, "p d"]) -> Float[Array, "n d"]:
        """The kept rows of one image's boxes, or of anything else that its candidates have."""
        return jnp.where(self.scores[:, None] > 0, values[self.indices], 0)


def suppress(
    boxes: Float[Array, "p d"],
    scores: Float[Array, "p c"],
    least_score: Float[Array, ""] | float,
    most_overlap: Float[Array, ""] | float,
    limit: int = 300,
    multi_label: bool = True,
    overlap: Callable[[Array, Array], Array] = iou,
    classes: Bool[Array, "c"] | None = None,
    block: int = 512,
) -> Kept:
    """Choose among one image's candidates. Use `jax.vmap` for a batch.

    Args:
        boxes: A row for each candidate, in whatever form `overlap` takes.
        scores: Each candidate's score for each class, in 0..1.
        least_score: A candidate must score above this.
        most_overlap: A candidate goes if a better one of its class is kept and overlaps it by more than this.
        limit: How many to keep at most. Like `multi_label` and `overlap`, it is static under `jax.jit`.
        multi_label: Whether a candidate competes in every class, or in its best one only.
        overlap: Compares two arrays of boxes, and broadcasts as `boxes.iou` does.
        classes: Which classes to keep, if not all.
        block: How many candidates are compared at once. The work follows what the image holds.
    """
    boxes, scores = jnp.asarray(boxes), jnp.asarray(scores)
    wanted = jnp.ones((1, scores.shape[1])) if classes is None else classes[None]
    entries = scores * wanted
    if not multi_label:
        entries = entries.max(1, keepdims=True)
        entries = jnp.where(entries < scores.max(1, keepdims=True), 0, entries)
    block = min(block, entries.size)

    def clashes(a: Kept, b: Kept) -> Bool[Array, "_a _b"]:
        rivals = (a.labels[:, None] == b.labels[None]) & (a.scores[:, None] > 0)
        return rivals & (overlap(boxes[a.indices][:, None], boxes[b.indices][None]) > most_overlap)

    def unfinished(state: tuple) -> Bool[Array, ""]:
        waiting, kept, taken = state
        return (waiting.max() > 0) & (kept.scores[-1] < 0) & (taken < MOST_CANDIDATES)

    def take_block(state: tuple) -> tuple:
        waiting, kept, taken = state
        best, rows, columns = top_entries(waiting, block)
        new = Kept(rows, best, columns if multi_label else (scores[rows] * wanted).argmax(1))
        alive = _survivors((best > 0) & ~clashes(kept, new).any(0), jnp.triu(clashes(new, new), 1))
        places = jnp.where(alive, (kept.scores > 0).sum() + jnp.cumsum(alive) - 1, limit)
        kept = jax.tree.map(lambda old, more: old.at[places].set(more, mode="drop"), kept, new)
        return waiting.at[rows, columns].set(-1), kept, taken + block

    nothing = Kept(jnp.zeros(limit, int), jnp.full(limit, -1.0), jnp.zeros(limit, int))
    return jax.lax.while_loop(unfinished, take_block, (jnp.where(entries > least_score, entries, -1), nothing, 0))[1]


def _survivors(eligible: Bool[Array, "k"], beats: Bool[Array, "k k"]) -> Bool[Array, "k"]:
    """Each pass settles at least one more candidate, and the fixed point is the greedy answer."""
    return jax.lax.while_loop(
        lambda pair: (pair[0] != pair[1]).any(),
        lambda pair: (eligible & ~(beats & pair[0][:, None]).any(0), pair[0]),
        (eligible, jnp.zeros_like(eligible)),
    )[0]
