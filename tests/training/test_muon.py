import re

import jax
import numpy as np
import pytest

from yolojax.base import devices
from yolojax.training import muon

SHAPES = [(2, 3, 3, 8, 16), (1, 1, 1, 16, 16), (3, 1, 1, 16, 40), (1, 3, 3, 1, 16), (1, 3, 3, 16, 8)]
OPTIMIZER = muon.scale_by_muon(0.75)
update = jax.jit(OPTIMIZER.update)


def drawn(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rms(x):
    return np.sqrt(np.square(x).mean((1, 2, 3, 4)))


def test_orthogonal_applies_the_quintic_to_each_matrixs_singular_values():
    stacks = list(map(drawn, SHAPES))
    for stack, found in zip(stacks, jax.jit(muon.orthogonal)(stacks), strict=True):
        for kernel, ours in zip(stack, np.asarray(found), strict=True):
            u, values, v = np.linalg.svd(np.float64(kernel).reshape(-1, kernel.shape[-1]), full_matrices=False)
            values /= (scale := (values**4).sum() ** 0.25)
            for _ in range(muon.ITERATIONS):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            np.testing.assert_allclose(ours.reshape(len(u), -1) / scale, u * values @ v, atol=1e-4)


def test_devices_share_the_iteration_and_get_what_one_does():
    stacks, whole = list(map(drawn, SHAPES)), devices.whole(devices.batch_mesh())
    with jax.sharding.use_abstract_mesh(whole.mesh.abstract_mesh):
        shared = jax.jit(muon.orthogonal, in_shardings=whole, out_shardings=whole).lower(stacks).compile()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), shared(stacks), muon.orthogonal(stacks))
    assert re.search(r"f32\[8,16,16\]\S* all-gather", shared.as_text())  # six matrices of that side, two a device


@pytest.mark.parametrize("scale", [0.05, 3.0])
def test_a_step_is_a_share_of_the_kernel_whatever_the_scale_of_its_gradient(scale):
    kernels, gradients = scale * drawn(SHAPES[0]), drawn(SHAPES[0], 1)
    large, small = (update(gradients * size, OPTIMIZER.init(kernels), kernels)[0] for size in (1, 1e-6))
    np.testing.assert_allclose(rms(large), muon.STEP * rms(kernels), rtol=1e-4)
    np.testing.assert_allclose(small, large, atol=1e-3 * scale * muon.STEP)
    assert (np.sum(large * gradients, (1, 2, 3, 4)) > 0).all()


def test_a_kernel_of_zeros_moves_and_one_without_a_gradient_does_not():
    kernels, gradients = np.zeros(SHAPES[0], np.float32), drawn(SHAPES[0])
    moved, state = update(gradients, OPTIMIZER.init(kernels), kernels)
    assert (rms(moved) > 0.1).all()
    np.testing.assert_allclose(update(0 * gradients, state, kernels)[0], 0, atol=1e-9)


@pytest.mark.parametrize("size", [0, 1e-30, 1e-20, 1e-12, 1e-8, 1e4])
def test_a_gradient_of_rank_one_gives_a_bounded_step_at_any_size(size):
    kernels = drawn(SHAPES[0])
    gradients, state = size * drawn((2, 3, 3, 8, 1), 1) * drawn((2, 1, 1, 1, 16), 2), OPTIMIZER.init(kernels)
    for _ in range(300):
        direction, state = update(gradients, state, kernels)
    assert (rms(direction) <= 1.001 * muon.STEP * rms(kernels)).all()
    assert np.linalg.norm(np.eye(8)[None] - np.asarray(state.shrinkage), 2, (1, 2)).max() <= 1.001


def test_the_whitener_shrinks_a_mean_that_the_inputs_share_and_spares_the_rest():
    kernels = drawn((1, 1, 1, 32, 16))
    state = OPTIMIZER.init(kernels)
    for inputs, errors in zip(drawn((40, 64, 32), 1) + 3, drawn((40, 64, 16), 2), strict=True):
        _, state = update((inputs.T @ errors).reshape(kernels.shape), state, kernels)
    _, gains, mixtures = np.linalg.svd(np.eye(32) - state.shrinkage[0])
    assert abs(mixtures[-1].sum()) > 0.99 * np.sqrt(32)
    assert gains[-1] < gains[-2] / 4 and gains[-2] > gains[0] / 2
