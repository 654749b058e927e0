"""The fast forms of the shared operations against their plain ones."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from yolojax.base import devices
from yolojax.base.errors import UserError
from yolojax.nn import ops, winograd
from yolojax.nn.arrays import arrays_of, folded, initialised, with_arrays
from yolojax.nn.batch_norm import normalise
from yolojax.nn.flops import forward_flops
from yolojax.nn.layers import Block, Conv, RepConv, together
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


def padding(size):
    return [((size - 1) // 2, size // 2)] * 2


def plain_convolution(x, kernel, stride=1, groups=1, pads=None):
    pads, layout = pads or padding(len(kernel)), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, pads, None, None, layout, groups)


SIDES = st.tuples(st.integers(1, 9), st.sampled_from([1, 2, 4, 5, 7, 8, 12]))
CHANNELS = st.tuples(st.sampled_from([1, 1, 1, 2, 4, 5, 8]), st.integers(1, 3), st.integers(1, 2))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@hypothesis.settings(max_examples=8)
@hypothesis.given(size=st.integers(1, 7), stride=st.integers(1, 4), sides=SIDES, channels=CHANNELS)
@hypothesis.example(1, 2, (6, 7), (1, 8, 4))
@hypothesis.example(3, 1, (5, 8), (4, 2, 3))
@hypothesis.example(3, 2, (7, 8), (1, 8, 4))
@hypothesis.example(3, 1, (5, 8), (1, 3, 4))  # an image, whose rows are taken in blocks
@hypothesis.example(6, 2, (7, 8), (1, 3, 4))
@hypothesis.example(3, 3, (6, 12), (1, 3, 4))  # a stride that does not divide the blocks
@hypothesis.example(2, 3, (7, 8), (1, 2, 2))  # pixels that no window meets
@hypothesis.example(3, 3, (3, 1), (1, 4, 8))
@hypothesis.example(7, 1, (2, 1), (1, 2, 2))  # a kernel larger than the map
@hypothesis.example(3, 2, (5, 6), (8, 1, 2))  # depthwise, with two outputs for each input
@hypothesis.example(4, 2, (5, 8), (5, 3, 2))
def test_convolution(platform, size, stride, sides, channels):
    groups, inputs, outputs = channels  # of each group
    arguments = random(2, *sides, groups * inputs), random(size, size, inputs, groups * outputs, seed=1)
    with devices.writing_for(platform):
        assert_same_with_gradients(
            lambda *own: ops.convolve(*own, stride, groups),
            lambda *own: plain_convolution(*own, stride, groups),
            *arguments,
        )


@pytest.mark.parametrize(
    ("shape", "outputs", "side"),
    [((8, 10, 15, 96), 64, 5), ((8, 12, 8, 64), 96, 4), ((8, 9, 19, 64), 80, 5), ((8, 11, 7, 96), 96, 4)],
)
def test_wide_layers_train_in_winograds_tiles_on_the_cpu_and_predict_without_them(shape, outputs, side):
    x, kernel, dy = random(*shape), random(3, 3, shape[3], outputs, seed=1), random(*shape[:3], outputs, seed=2)
    assert winograd.tile_side(shape, outputs) == side

    def with_gradients(function, x, kernel):
        result, backward = jax.vjp(function, x, kernel)
        return result, *backward(dy)

    mesh = devices.batch_mesh()
    shardings = devices.split(mesh), devices.whole(mesh)
    training = jax.jit(lambda *own: with_gradients(ops.convolve, *own), in_shardings=shardings).lower(x, kernel)
    assert "convolution" not in training.as_text()
    compiled = training.compile()
    assert "all-gather" not in compiled.as_text()
    ours = compiled(*jax.device_put((x, kernel), shardings))
    for found, expected in zip(ours, with_gradients(plain_convolution, x, kernel), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.std(expected))
    np.testing.assert_array_equal(ops.convolve(x, kernel), plain_convolution(x, kernel))


@pytest.mark.parametrize(("shape", "outputs"), [((16, 80, 80, 16), 16), ((2, 2, 2, 256), 256)])
def test_narrow_layers_and_tiny_maps_are_convolved_plainly(shape, outputs):
    assert winograd.tile_side(shape, outputs) is None


def test_the_stem_of_yolov5_is_padded_by_two():
    x, kernel = random(1, 8, 12, 3), random(6, 6, 3, 4, seed=1)
    np.testing.assert_allclose(ops.convolve(x, kernel, 2), plain_convolution(x, kernel, 2, 1, [(2, 2)] * 2), atol=1e-4)


@pytest.mark.parametrize(("platform", "groups", "real"), [("gpu", 4, 1), ("gpu", 8, 8), ("export", 4, 4)])
def test_only_few_groups_are_made_dense_and_never_in_an_export(platform, groups, real):
    with devices.writing_for(platform):
        traced = jax.make_jaxpr(lambda *own: ops.convolve(*own, 1, groups))(random(1, 4, 4, groups), random(3, 3, 1, 8))
    assert traced.eqns[-1].params["feature_group_count"] == real


def test_a_depthwise_convolution_sums_in_float32():
    x, kernel = jnp.ones((3, 21, 21, 8), jnp.bfloat16), jnp.ones((1, 1, 1, 8))
    y, backward = jax.vjp(lambda kernel: ops.convolve(x, kernel, 1, 8), kernel)
    assert y.dtype == jnp.bfloat16
    np.testing.assert_array_equal(backward(jnp.ones_like(y))[0], jnp.bfloat16(1323))


def test_groups_must_divide_the_channels():
    with pytest.raises(UserError, match="from 8 to 6 channels cannot have 4 equal groups"):
        Conv(8, 6, groups=4)


@hypothesis.settings(max_examples=8)
@hypothesis.given(size=st.integers(1, 6), stride=st.integers(1, 4), sides=SIDES)
@hypothesis.example(2, 1, (5, 4))
@hypothesis.example(2, 2, (7, 10))
@hypothesis.example(3, 2, (7, 10))
@hypothesis.example(5, 1, (7, 10))
def test_max_pool_gives_ties_to_the_first(size, stride, sides):
    def plain(x):
        pads = (0, 0), *padding(size), (0, 0)
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), pads)

    with_ties = random(2, *sides, 4).round()
    np.testing.assert_array_equal(max_pool(with_ties, size, stride), plain(with_ties))
    assert_same_with_gradients(lambda x: max_pool(x, size, stride), plain, with_ties)


def test_a_pool_may_have_more_places_than_a_byte_can_number():
    rising = jnp.arange(49.0).reshape(1, 7, 7, 1)
    _, slope = jax.jit(lambda x: jax.jvp(lambda x: max_pool(x, 12, 7), (x,), (x,)))(rising)
    assert slope.item() == 48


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


@pytest.mark.parametrize(("size", "stride", "groups"), [(3, 1, 1), (3, 1, 2), (1, 1, 1), (3, 2, 1)])
def test_convolutions_together_equal_them_apart(size, stride, groups):
    class Pair(Block):
        def __init__(self):
            self.convs = nnx.List([Conv(4, 4, 3, groups=groups), Conv(4, 6, size, stride, groups=groups)])

    joined, apart, x = initialised(Pair(), 0), initialised(Pair(), 0), random(2, 5, 5, 4)
    joined.train()
    apart.train()
    ours = together(list(joined.convs), x), arrays_of(joined)
    theirs = [conv(x) for conv in apart.convs], arrays_of(apart)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


class Body(Block):
    """One layer for each way in which a convolution is computed."""

    def __init__(self):
        self.stem, self.depthwise = Conv(3, 10, 6, 2), Conv(10, 10, 3, groups=10)
        self.grouped, self.last = Conv(10, 10, 2, groups=5, norm=None), RepConv(10, 4)

    def __call__(self, x):
        return self.last(max_pool(self.grouped(self.depthwise(self.stem(x))), 2, 1))


def loss(body, x):
    return ((body(x) - 1) ** 2).mean()


def assert_trees_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5), ours, theirs)


@pytest.mark.parametrize("training", [False, True])
def test_layers_under_a_users_jit_vmap_and_grad(training):
    body, batches = nnx.view(initialised(Body(), 0), use_running_average=not training), random(2, 3, 8, 8, 3)
    structure, weights, statistics = nnx.split(body, nnx.Param, ...)
    slope = jax.grad(lambda weights, x: loss(nnx.merge(structure, weights, statistics, copy=True), x))
    mapped = jax.jit(jax.vmap(slope, (None, 0)))(weights, batches)
    with devices.writing_for("export"):
        assert_trees_close(jax.tree.map(lambda each: each[1], mapped), jax.jit(slope)(weights, batches[1]))


def test_layers_in_flaxs_own_training_loop():
    body, x = initialised(Body(), 0), random(3, 8, 8, 3)
    training, optimizer = nnx.view(body, use_running_average=False), nnx.Optimizer(body, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(body, optimizer):
        value, gradients = nnx.value_and_grad(loss)(body, x)
        optimizer.update(body, gradients)
        return value

    first, second = step(training, optimizer), step(training, optimizer)
    assert second < first and body.stem.norm.mean.get_value().any()  # a view shares its variables
    before, predict = arrays_of(body), nnx.jit(Body.__call__)
    assert_trees_close(predict(body, x), predict(folded(body), x))
    training.eval()
    assert_trees_close(predict(training, x), predict(body, x))
    assert_trees_close(arrays_of(body), before)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_flops_count_each_group_alone_and_flaxs_layers_too(platform):
    rngs = nnx.Rngs(0)
    own = Conv(3, 16, 6, 2), Conv(16, 16, 3, groups=16), Conv(16, 8, 1, groups=4)
    flaxs = nnx.Conv(8, 8, (3, 1), feature_group_count=2, rngs=rngs), nnx.ConvTranspose(8, 5, (2, 2), 2, rngs=rngs)
    for_each_pixel = 36 * 3 * 16 + 9 * 16 + 4 * 8 + 3 * 4 * 8 + 4 * 8 * 5
    with devices.writing_for(platform):
        assert forward_flops(nnx.Sequential(*own, *flaxs), (8, 12)) == 2 * 4 * 6 * for_each_pixel


def test_running_statistics_fold_into_one_convolution_with_the_gradients_of_the_separate_layers():
    rng, block = np.random.default_rng(0), RepConv(4, 6)
    arrays = {name: rng.uniform(0.2, 1, x.shape).astype(np.float32) for name, x in arrays_of(block).items()}
    x = jnp.asarray(rng.normal(size=(2, 5, 5, 4)), jnp.float32)

    def folding(arrays):
        return jnp.sin(with_arrays(block, arrays)(x)).sum()

    def separate(arrays):
        live = with_arrays(block, arrays)
        branches = (conv.norm(ops.convolve(x, conv.kernel.get_value()), ops.linear) for conv in (live.wide, live.point))
        return jnp.sin(ops.silu(sum(branches))).sum()

    ours, theirs = (jax.jit(jax.value_and_grad(loss))(arrays) for loss in (folding, separate))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), ours, theirs)
    with devices.writing_for("tpu"):
        assert jax.jit(folding).lower(arrays).as_text().count("stablehlo.convolution") == 1
