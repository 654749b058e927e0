"""Greedy per-class non-maximum suppression, exact, on the device, with static shapes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from yolojax.boxes import iou

BLOCK = 512
MOST_CANDIDATES = 30_000


class Ranked(NamedTuple):
    """Best first; rows of padding come last and score -1."""

    boxes: Float[Array, "*batch n 4"]
    scores: Float[Array, "*batch n"]
    labels: Int[Array, "*batch n"]


def suppress(
    boxes: Float[Array, "p 4"],
    scores: Float[Array, "p c"],
    least_score: Float[Array, ""] | float,
    most_iou: Float[Array, ""] | float,
    limit: int = 300,
    multi_label: bool = True,
    block: int = BLOCK,
) -> Ranked:
    """Keep the best `limit` pairs of box and class that score above `least_score` and overlap no better kept box of
    their class by more than `most_iou`. Without `multi_label`, a box competes in its best class only.

    Candidates are taken a block at a time, best first, so the work follows what the image holds.
    """
    entries = scores if multi_label else scores.max(1, keepdims=True)
    block = min(block, entries.size)

    def unfinished(state: tuple) -> Bool[Array, ""]:
        waiting, kept, taken = state
        return (waiting.max() > 0) & (kept.scores[-1] < 0) & (taken < MOST_CANDIDATES)

    def take_block(state: tuple) -> tuple:
        waiting, kept, taken = state
        rows, columns = _best_pairs(waiting, block)
        candidates = Ranked(boxes[rows], waiting[rows, columns], columns if multi_label else scores[rows].argmax(1))
        return waiting.at[rows, columns].set(-1), _extended(kept, candidates, most_iou), taken + block

    nothing = Ranked(jnp.zeros((limit, 4)), jnp.full(limit, -1.0), jnp.zeros(limit, int))
    return jax.lax.while_loop(unfinished, take_block, (jnp.where(entries > least_score, entries, -1), nothing, 0))[1]


def _best_pairs(scores: Float[Array, "p c"], count: int) -> tuple[Int[Array, "k"], Int[Array, "k"]]:
    """The k best entries lie in the k best rows, which spares a sort of them all."""
    rows = jnp.sort(jax.lax.top_k(scores.max(1), min(count, len(scores)))[1])
    row, column = jnp.divmod(jax.lax.top_k(scores[rows].ravel(), count)[1], scores.shape[1])
    return rows[row], column


def _clashes(a: Ranked, b: Ranked, most_iou: Float[Array, ""] | float) -> Bool[Array, "_a _b"]:
    rivals = (a.labels[:, None] == b.labels[None]) & (a.scores[:, None] > 0)
    return rivals & (iou(a.boxes[:, None], b.boxes[None]) > most_iou)


def _extended(kept: Ranked, candidates: Ranked, most_iou: Float[Array, ""] | float) -> Ranked:
    """`kept`, followed by the candidates that survive it and each other."""
    eligible = (candidates.scores > 0) & ~_clashes(kept, candidates, most_iou).any(0)
    beats = jnp.triu(_clashes(candidates, candidates, most_iou), 1)
    # Each pass settles at least one more candidate, and the fixed point is the greedy answer.
    alive, _ = jax.lax.while_loop(
        lambda pair: (pair[0] != pair[1]).any(),
        lambda pair: (eligible & ~(beats & pair[0][:, None]).any(0), pair[0]),
        (eligible, jnp.zeros_like(eligible)),
    )
    slots = jnp.where(alive, (kept.scores > 0).sum() + jnp.cumsum(alive) - 1, len(kept.scores))
    return jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), kept, candidates)
