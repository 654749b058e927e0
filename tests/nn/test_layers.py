"""The fast forms of the shared operations against their plain ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from yolojax.base import devices
from yolojax.nn import ops
from yolojax.nn.arrays import arrays_of, initialised
from yolojax.nn.batch_norm import normalise
from yolojax.nn.layers import Block, Conv, together
from yolojax.nn.ops import max_pool


def random(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def assert_same_with_gradients(fast, plain, *arguments):
    def with_gradients(function):
        result, backward = jax.vjp(function, *arguments)
        return result, *backward(random(*result.shape, seed=9))

    for ours, theirs in zip(
        jax.jit(lambda: with_gradients(fast))(), jax.jit(lambda: with_gradients(plain))(), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("size", "stride", "groups", "shape"),
    [
        *[(1, 1, 1, (6, 8, 8)), (1, 2, 1, (6, 7, 8)), (3, 1, 1, (5, 8, 8)), (3, 1, 4, (6, 8, 8))],
        *[(3, 2, 1, (7, 8, 8)), (3, 2, 1, (8, 7, 8)), (7, 2, 1, (10, 9, 8))],
        *[(3, 1, 1, (5, 8, 3)), (3, 2, 1, (7, 8, 3)), (7, 2, 1, (10, 12, 3)), (3, 2, 1, (6, 6, 3))],
    ],
)
def test_convolution(size, stride, groups, shape):
    def plain(x, kernel):
        padding, layout = [(size // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layout, groups)

    arguments = random(2, *shape), random(size, size, shape[2] // groups, 12, seed=1)
    assert_same_with_gradients(lambda x, kernel: ops.convolve(x, kernel, stride, groups), plain, *arguments)


@pytest.mark.parametrize(("size", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (5, 1, 2)])
def test_max_pool_gives_ties_to_the_first(size, stride, pad):
    def plain(x):
        pads = (0, 0), (pad, pad), (pad, pad), (0, 0)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), pads)

    with_ties = random(2, 7, 10, 4).round()
    np.testing.assert_array_equal(max_pool(with_ties, size, stride), plain(with_ties))
    assert_same_with_gradients(lambda x: max_pool(x, size, stride), plain, with_ties)


def test_a_bias_gradient_is_summed_in_float32():
    x = jnp.zeros((3, 21, 21, 2), jnp.bfloat16)
    y, backward = jax.vjp(ops.add_bias, x, jnp.array([1.0, 2.0]))
    np.testing.assert_array_equal(y[0, 0, 0], np.array([1, 2], jnp.bfloat16), strict=True)
    np.testing.assert_array_equal(backward(jnp.ones_like(x))[1], [1323, 1323])  # which bfloat16 cannot hold


def test_softplus():
    assert_same_with_gradients(ops.softplus, jax.nn.softplus, 30 * random(100))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("ours", "theirs"), [(ops.silu, jax.nn.silu), (ops.leaky, lambda x: jax.nn.leaky_relu(x, 0.1))]
)
def test_batch_norm(ours, theirs, platform):
    def plain(x, scale, bias):
        unit = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-3)
        return theirs(unit * scale[None, None, None] + bias[None, None, None])

    arguments = 2 * random(3, 4, 5, 6) + 1, random(6, seed=1), random(6, seed=2)
    with devices.writing_for(platform):
        assert_same_with_gradients(lambda *own: normalise(*own, 1e-3, ours)[0], plain, *arguments)


def test_running_statistics_take_the_unbiased_variance_and_stay_float32():
    conv, x = initialised(Conv(3, 4), 0), random(2, 2, 2, 3).astype(jnp.bfloat16)
    conv.train()
    assert conv(x).dtype == jnp.bfloat16
    before_norm = np.float32(ops.convolve(x, jnp.asarray(conv.kernel.get_value()))).reshape(-1, 4)
    np.testing.assert_allclose(conv.norm.mean.get_value(), 0.03 * before_norm.mean(0), rtol=1e-5)
    np.testing.assert_allclose(conv.norm.var.get_value(), 0.97 + 0.03 * before_norm.var(0, ddof=1), rtol=1e-5)


def test_convolutions_together_equal_them_apart():
    class Pair(Block):
        def __init__(self):
            self.convs = nnx.List([Conv(3, 4, 3), Conv(3, 6, 3)])

    joined, apart, x = initialised(Pair(), 0), initialised(Pair(), 0), random(2, 5, 5, 3)
    joined.train()
    apart.train()
    ours = together(list(joined.convs), x), arrays_of(joined)
    theirs = [conv(x) for conv in apart.convs], arrays_of(apart)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)
