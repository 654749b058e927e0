import jax
import numpy as np
import optax
import pytest
from flax import nnx

from yolojax.config import configure
from yolojax.nn.arrays import arrays_of, initialised
from yolojax.nn.layers import Block, Conv, projection
from yolojax.training.optimizer import OPTIMIZERS, chain, initial_state, update
from yolojax.training.packing import Packing
from yolojax.training.schedule import Hyperparameters, Schedule


class Small(Block):
    def __init__(self):
        self.layers = nnx.List([Conv(3, 4, 3), projection(4, 2)])


def transcription(weights, gradients, batch, per_epoch, epochs, least_warmup):
    """The published YOLOv9 recipe in float64. Yields the weights and their average after each update."""
    weights = {name: np.float64(value) for name, value in weights.items()}
    average, momenta, summed = dict(weights), {}, {}
    warmup, last, updates = max(round(3 * per_epoch), least_warmup), -1, 0
    decay = 5e-4 * batch * max(round(64 / batch), 1) / 64
    for t, (gradient, statistics) in enumerate(gradients):
        epoch = t // per_epoch
        if t <= warmup:
            target = 0.01 * (1 - 0.99 * epoch / epochs)
            rate, bias_rate = (np.interp(t, [0, warmup], [start, target]) for start in (0, 0.1))
            mu = np.interp(t, [0, warmup], [0.8, 0.937])
            accumulate = max(1, np.round(np.interp(t, [0, warmup], [1, 64 / batch])))
        else:
            rate = bias_rate = 0.01 * (1 - 0.99 * (epoch - 1) / epochs)
        weights |= statistics
        summed = {name: summed.get(name, 0) + batch * np.float64(value) for name, value in gradient.items()}
        if t - last < accumulate:
            continue
        clip = min(1, 10 / np.sqrt(sum((value**2).sum() for value in summed.values())))
        for name, value in summed.items():
            g = clip * value + (decay * weights[name] if name.endswith("kernel") else 0)
            momenta[name] = mu * momenta.get(name, 0) + g
            weights[name] = weights[name] - (bias_rate if name.endswith("bias") else rate) * (g + mu * momenta[name])
        summed, last, updates = {}, t, updates + 1
        kept = 0.9999 * (1 - np.exp(-updates / 2000))
        average = {name: kept * average[name] + (1 - kept) * weights[name] for name in weights}
        yield dict(weights), average


@pytest.mark.parametrize(("batch", "least_warmup"), [(16, 100), (16, 10), (24, 10), (128, 10)])
def test_updates_match_a_numpy_transcription_of_the_published_recipe(batch, least_warmup):
    per_epoch, epochs = 5, 20
    config, _ = configure("yolov9-coco", {"batch": batch, "epochs": epochs, "schedule.warmup_steps": least_warmup})
    network, rng = initialised(Small(), 0), np.random.default_rng(0)
    packing, schedule = Packing(network, config), Schedule(config, per_epoch * batch)

    def drawn(kind, scale):
        return {name: np.float32(scale * rng.normal(size=x.shape)) for name, x in arrays_of(network, kind).items()}

    # Some sums are far above the clipping norm, and some far below.
    batches = [(drawn(nnx.Param, rng.choice([0.001, 0.003, 0.2])), drawn(nnx.BatchStat, 1)) for _ in range(100)]
    wanted = list(transcription(arrays_of(network), batches, batch, per_epoch, epochs, least_warmup))
    assert len(wanted) >= 20

    step = jax.jit(lambda state, g, s, hyper: update(state, g, s, Hyperparameters(*hyper), config, packing))
    state, seen = initial_state(arrays_of(network), packing, config), []
    for t, (gradient, statistics) in enumerate(batches):
        packed = packing.pack(gradient, packing.trained), packing.pack(statistics, packing.statistics)
        state = jax.device_get(step(state, *packed, schedule.as_array(t)))
        if state.updates > len(seen):
            seen.append((packing.unpack(state.weights), packing.unpack(state.average)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=2e-6), seen, wanted)


def test_adamw_matches_optax_and_honours_rate_factors():
    config, _ = configure(
        None,
        {"model": "gelan-t", "data.source": "-"},
        ["optimizer.name=adamw", "optimizer.rate_factors={layers.0: 0.5}"],
    )
    network = initialised(Small(), 0)
    packing, weights = Packing(network, config), arrays_of(network, nnx.Param)
    kernels = {name: name.endswith("kernel") for name in weights}
    theirs = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.1, b2=0.99, weight_decay=0.05, mask=kernels))
    state, their_state = initial_state(arrays_of(network), packing, config), theirs.init(weights)
    rng, hyper = np.random.default_rng(0), Hyperparameters(0.1, 0.1, 0.9, 1, 1)
    for _ in range(3):
        gradient = {name: rng.standard_normal(x.shape, np.float32) for name, x in weights.items()}
        state = update(state, packing.pack(gradient, packing.trained), {}, hyper, config, packing)
        change, their_state = theirs.update(gradient, their_state, weights)
        weights = {name: x + change[name] * (0.5 if name.startswith("layers.0") else 1) for name, x in weights.items()}
    for name, wanted in weights.items():
        np.testing.assert_allclose(packing.unpack(state.weights)[name], wanted, atol=1e-5)


def test_the_papers_rates():
    schedule = Schedule(configure("yolov1-voc", {})[0], 6400)
    rates = [schedule.at(step).rate for step in (0, 600, 7499, 7502, 10_499, 10_502, 13_499)]
    assert rates == pytest.approx([1e-3, 1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-4])


def test_the_mosaic_closes_for_the_last_epochs():
    schedule = Schedule(configure("yolov9-coco", {})[0], 1280)
    assert [schedule.at(step).mosaic_open for step in (4849, 4850)] == [True, False]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimisers_own_starting_state_is_the_zeros_that_a_run_gives_it(name):
    config, _ = configure(None, {"model": "gelan-t", "data.source": "-", "optimizer.name": name})
    packing = Packing(network := initialised(Small(), 0), config)
    state = initial_state(arrays_of(network), packing, config)
    own = chain(config, packing, Hyperparameters(0, 0, 0, 1, 0)).init({x: state.weights[x] for x in packing.trained})
    jax.tree.map(np.testing.assert_array_equal, state.optimizer, own)
