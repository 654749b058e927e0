"""The largest few values of rows that arrive in pieces. Of equal values, the earlier ranks first."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Ranking(NamedTuple):
    """Largest first. Places that nothing has filled hold -inf and any index."""

    values: Float[Array, "*rows k"]
    indices: Int[Array, "*rows k"]

    def extended(self, piece: Float[Array, "*rows e"], start: Int[Array, ""]) -> "Ranking":
        """After also seeing `piece`, whose first column has index `start`."""
        k = self.values.shape[-1]
        both = jnp.concatenate([self.values, piece], axis=-1)
        # XLA's top-k is a partial selection on CPUs, but can be a full sort on GPUs and TPUs.
        values, at = jax.lax.platform_dependent(both, cpu=partial(by_top_k, k=k), default=partial(by_maxima, k=k))
        earlier = jnp.take_along_axis(self.indices, at, axis=-1, mode="clip")
        return Ranking(values, jnp.where(at < k, earlier, start + at - k))


def by_top_k(rows: Float[Array, "*rows e"], k: int) -> Ranking:
    return Ranking(*jax.lax.top_k(rows, k))


def by_maxima(rows: Float[Array, "*rows e"], k: int) -> Ranking:
    """In k passes that only read: each finds the best of what ranks below the last one found."""
    column = jax.lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)

    def next_best(last: Ranking, _: None) -> tuple[Ranking, Ranking]:
        below = (rows < last.values) | ((rows == last.values) & (column > last.indices))
        rest = jnp.where(below, rows, -jnp.inf)
        best = Ranking(rest.max(axis=-1, keepdims=True), rest.argmax(axis=-1, keepdims=True))
        return best, best

    above_all = Ranking(jnp.full_like(rows[..., :1], jnp.inf), column[..., :1] - 1)
    _, found = jax.lax.scan(next_best, above_all, length=k)
    return Ranking(*(jnp.moveaxis(array[..., 0], 0, -1) for array in found))
