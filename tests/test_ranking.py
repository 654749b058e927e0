import jax
import jax.numpy as jnp
import numpy as np
import pytest

from yolojax.ranking import FEW, top_entries, top_k


@pytest.mark.parametrize("k", [10, FEW + 1])
def test_the_earlier_of_equal_values_ranks_first(k):
    rows = np.random.default_rng(0).choice(np.float32([-np.inf, -1, 0, 2, 3]), (50, 2, k + 2))
    rows[0] = -np.inf
    values, indices = jax.device_get(top_k(jnp.asarray(rows), k))
    order = np.argsort(-rows, kind="stable")[..., :k]
    np.testing.assert_array_equal(values, np.take_along_axis(rows, order, axis=-1))
    np.testing.assert_array_equal(indices[values > -np.inf], order[values > -np.inf])


@pytest.mark.parametrize(("shape", "k"), [((200, 21), 10), ((3, 21), 10), ((90, 1), 40), ((60, 5), 40)])
def test_the_top_entries_are_those_of_the_flattened_table(shape, k):
    table = np.random.default_rng(0).integers(40, size=shape).astype(np.float32)
    values, rows, columns = top_entries(jnp.asarray(table), k)
    order = np.argsort(-table.ravel(), kind="stable")[:k]
    assert (rows * shape[1] + columns).tolist() == order.tolist()
    assert values.tolist() == table.ravel()[order].tolist()
