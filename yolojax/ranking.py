"""Exact top-k. Of equal values, the earlier ranks first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

FEW = 32


class Ranking(NamedTuple):
    """Largest first. Places that nothing has filled hold -inf and any index."""

    values: Float[Array, "*rows k"]
    indices: Int[Array, "*rows k"]


def top_k(rows: Float[Array, "*rows _n"], k: int) -> Ranking:
    """The `k` largest values along the last axis.

    `jax.lax.top_k` can be a full sort on accelerators, and makes a sharded batch gather on every device. So a few
    are found in k passes that only read: each finds the best of what ranks below the last one found.
    """
    if k > FEW:
        return Ranking(*jax.lax.top_k(rows, k))
    column = jax.lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)

    def next_best(last: Ranking, _: None) -> tuple[Ranking, Ranking]:
        below = (rows < last.values) | ((rows == last.values) & (column > last.indices))
        rest = jnp.where(below, rows, -jnp.inf)
        best = Ranking(rest.max(axis=-1, keepdims=True), rest.argmax(axis=-1, keepdims=True))
        return best, best

    above_all = Ranking(jnp.full_like(rows[..., :1], jnp.inf), column[..., :1] - 1)
    _, found = jax.lax.scan(next_best, above_all, length=k)
    return Ranking(*(jnp.moveaxis(array[..., 0], 0, -1) for array in found))


def top_entries(table: Float[Array, "r c"], k: int) -> tuple[Float[Array, "k"], Int[Array, "k"], Int[Array, "k"]]:
    """The values, rows and columns of the `k` largest entries. They lie in the k best rows, which spares the rest."""
    rows = jnp.sort(top_k(table.max(1), min(k, len(table))).indices)
    values, places = top_k(table.at[rows].get(mode="promise_in_bounds").ravel(), k)
    row, column = jnp.divmod(places, table.shape[1])
    return values, rows[row], column
