"""The largest few values of rows that arrive in pieces. Of equal values, the earlier ranks first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Ranking(NamedTuple):
    """Largest first. Places that nothing has filled hold -inf and any index."""

    values: Float[Array, "*rows k"]
    indices: Int[Array, "*rows k"]


def largest(rows: Float[Array, "*rows e"], k: int) -> Ranking:
    """In k passes that only read: each finds the best of what ranks below the last one found.

    `jax.lax.top_k` can be a full sort on accelerators, and makes a sharded batch gather on every device.
    """
    column = jax.lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)

    def next_best(last: Ranking, _: None) -> tuple[Ranking, Ranking]:
        below = (rows < last.values) | ((rows == last.values) & (column > last.indices))
        rest = jnp.where(below, rows, -jnp.inf)
        best = Ranking(rest.max(axis=-1, keepdims=True), rest.argmax(axis=-1, keepdims=True))
        return best, best

    above_all = Ranking(jnp.full_like(rows[..., :1], jnp.inf), column[..., :1] - 1)
    _, found = jax.lax.scan(next_best, above_all, length=k)
    return Ranking(*(jnp.moveaxis(array[..., 0], 0, -1) for array in found))


def extended(ranking: Ranking, piece: Float[Array, "*rows e"], start: Int[Array, ""]) -> Ranking:
    """The ranking after also seeing `piece`, whose first column has index `start`."""
    k = ranking.values.shape[-1]
    values, at = largest(jnp.concatenate([ranking.values, piece], axis=-1), k)
    earlier = jnp.take_along_axis(ranking.indices, at, axis=-1, mode="clip")
    return Ranking(values, jnp.where(at < k, earlier, start + at - k))
