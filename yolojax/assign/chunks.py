"""Visiting padded rows a chunk at a time, so that padding costs neither time nor memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


def rows_in_use(valid: Bool[Array, "*batch m"]) -> Int[Array, ""]:
    """How far any image has valid rows. With a number for each, `vmap` would copy a loop's state at every turn."""
    return jnp.where(valid, jax.lax.broadcasted_iota(int, valid.shape, valid.ndim - 1) + 1, 0).max(initial=0)


def over_chunks(
    step: Callable[..., tuple], state: Any, rows: Any, most: int, in_use: Int[Array, ""], results: Any = None
) -> tuple:
    """Like `jax.lax.scan` over equal chunks of at most `most` rows, but only through the first `in_use` rows.

    `step(state, chunk, row numbers, that chunk of results)` returns the state and the chunk of results. Rows that fill
    up the last chunk are zeros.
    """
    length = len(jax.tree.leaves(rows)[0])
    count = max(-(-length // most), 1)
    size = max(-(-length // count), 1)

    def split(array: Array) -> Array:
        padding = [(0, count * size - length)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(count, size, *array.shape[1:])

    def visit(index: Array, carried: tuple) -> tuple:
        chunk, own = jax.tree.map(lambda array: array[index], (rows, carried[1]))
        state, own = step(carried[0], chunk, index * size + jnp.arange(size), own)
        return state, jax.tree.map(lambda whole, part: whole.at[index].set(part), carried[1], own)

    rows, results = jax.tree.map(split, (rows, results))
    state, results = jax.lax.fori_loop(0, -(-in_use // size), visit, (state, results))
    return state, jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:length], results)
