import functools
import math
import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import seeds
from yolojax.base import devices
from yolojax.config import configure
from yolojax.inference.backends import JaxBackend
from yolojax.inference.engine import Thresholds
from yolojax.nn.arrays import folded, initialised
from yolojax.training import speed

# After one such step the momentum is the gradient itself. Adam or a clip would hide its scale.
SGD = ("optimizer.name=sgd", "optimizer.clip=null", "optimizer.weight_decay=0", "augment.mosaic=1")


@functools.cache
def stepper(*assignments, model="yolov1-mini", size=32, count=4):
    """The network, the jitted step, and its arguments on the host."""
    config, _ = configure(None, {"model": model, "size": size, "batch": 8, "data.source": "-"}, assignments)
    network, mesh = initialised(speed.blank_network(config, 3), 0), devices.batch_mesh(jax.devices()[:count])
    return network, *speed.made_up_step(config, network, mesh)


def stepped(*assignments, seed_and_step=(0, 0), **options):
    _, step, (state, window, _, *rest) = stepper(*assignments, **options)
    return jax.device_get(step(jax.tree.map(np.copy, state), window, np.int32(seed_and_step), *rest))


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, theirs)


@settings(max_examples=5)
@given(st.tuples(seeds, st.integers(0, 10**6)))
def test_one_and_four_devices_take_the_same_step(seed_and_step):
    assert_close(*(stepped(*SGD, seed_and_step=seed_and_step, count=count) for count in (1, 4)))


def test_the_gradient_is_the_slope_of_the_reported_loss():
    """Of the classifier, since a detector's loss has targets that move with its boxes and pass no gradient."""
    _, step, (state, *rest) = stepper(*SGD, "augment.mosaic=0", "micro_batch=4", model="yolov1-mini-classifier")
    gradients, distance = jax.device_get(step(jax.tree.map(np.copy, state), *rest))[0].optimizer["momentum"].trace, 1e-3
    length = np.sqrt(sum(np.square(gradient).sum() for gradient in gradients.values()))

    def loss_at(offset):
        moved = {name: state.weights[name] + offset * gradient / length for name, gradient in gradients.items()}
        _, outcome = step(jax.tree.map(np.copy, state._replace(weights=state.weights | moved)), *rest)
        return float(sum(outcome.terms.values()))

    assert (loss_at(distance) - loss_at(-distance)) / (2 * distance) == pytest.approx(length, rel=0.02)


def test_the_step_as_written_for_gpus_is_the_cpus():
    with devices.writing_for("gpu"):
        _, step, arguments = stepper.__wrapped__(*SGD, "precision=float32")
        theirs = jax.device_get(step(*arguments))
    assert_close(theirs, stepped(*SGD, count=4))


def test_micro_batches_accumulate_to_the_whole_batchs_gradient():
    frozen = "freeze=[trunk,added]"  # batch statistics are each micro-batch's own
    whole, in_parts = stepped(*SGD, frozen), stepped(*SGD, frozen, "micro_batch=4")
    assert max(np.abs(gradient).max() for gradient in whole[0].optimizer["momentum"].trace.values()) > 0.01
    assert_close(in_parts, whole)


def test_a_non_finite_step_changes_no_state():
    _, step, (state, *rest) = stepper(*SGD, count=4)
    state = jax.tree.map(np.copy, state)
    for pack in (pack for pack in state.weights if pack.role == "kernel"):
        state.weights[pack][:] = 1e30
    after, outcome = step(jax.tree.map(np.copy, state), *rest)
    assert not outcome.finite
    jax.tree.map(np.testing.assert_array_equal, after, state)


def test_bfloat16_follows_float32_and_keeps_float32_state():
    (state, narrow), (_, wide) = stepped(*SGD, "precision=bfloat16"), stepped(*SGD, count=4)
    assert {array.dtype for array in jax.tree.leaves(state[:4])} == {np.dtype(np.float32)}
    assert sum(narrow.terms.values()) == pytest.approx(float(sum(wide.terms.values())), rel=0.02)


@pytest.fixture
def as_on_tpu():
    with devices.writing_for("tpu"):
        yield


@pytest.mark.parametrize(
    "model",
    ["yolov1-resnet18", "yolov1-mini-classifier"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("yolov1-darknet", "yolov7-w6", "yolov9-t", "yolov8-n")],
)
def test_training_and_prediction_lower_for_tpus_with_no_gather_of_pixels(model, as_on_tpu):
    network, step, arguments = stepper.__wrapped__("augment.mosaic=1", "augment.mixup=0.1", model=model, size=128)
    training = jax.export.export(step, platforms=["tpu"])(*arguments).mlir_module()
    assert "bf16" in training
    # The shape of a gather's or scatter's indices, its second operand, says how many places it touches.
    indices = re.findall(r'stablehlo\.gather"[^\n]*: \(tensor<[^>]*>, tensor<([\dx]+)xi32>', training)
    indices += re.findall(r"\}\) : \(tensor<[^>]*>, tensor<([\dx]+)xi32>, tensor<[^>]*>\) ->", training)
    assert 0 < max(math.prod(map(int, shape.split("x")[:-1])) for shape in indices) < 8 * 128 * 128 // 2

    backend, images = JaxBackend(folded(network)), np.zeros((4, 128, 128, 3), np.uint8)
    prediction = jax.export.export(backend._compiled, platforms=["tpu"])(
        backend._arrays, images, Thresholds(0.1, 0.5).as_row(network.head.classes)[None], ((True, 300),)
    )
    assert prediction.out_avals[0].shape == (4, 300, 4)
