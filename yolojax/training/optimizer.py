"""The training state, and one batch's update of it: accumulation, clipping, the optimiser and the EMA."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from yolojax.config import OptimizerSettings
from yolojax.nn.arrays import Arrays
from yolojax.training.packing import TRAINED, Packing, Packs
from yolojax.training.schedule import Hyperparameters

AVERAGED_SHARE = 0.1  # of the updates so far, without `ema_ramp`


class State(NamedTuple):
    weights: Packs  # with batch statistics
    average: Packs  # their EMA
    momentum: Packs
    variance: Packs  # AdamW only
    accumulated: Packs  # with a nominal batch only
    batches_accumulated: Any
    updates: Any


def initial_state(arrays: Arrays, packing: Packing, settings: OptimizerSettings) -> State:
    """On the host."""
    weights = packing.pack(arrays)

    def zeros(needed: bool) -> Packs:
        return {key: np.zeros_like(weights[key]) for key in packing.keys(*TRAINED) if needed}

    slots = zeros(True), zeros(settings.name == "adamw"), zeros(settings.nominal_batch is not None)
    return State(weights, packing.pack(arrays), *slots, np.zeros((), np.int32), np.zeros((), np.int32))


def update(
    state: State,
    gradients: Packs,
    statistics: Packs,
    hyper: Hyperparameters,
    packing: Packing,
    settings: OptimizerSettings,
    batch: int,
) -> State:
    """`gradients` are those of an average image; a nominal batch sums them over its images, as the originals do."""
    state = state._replace(weights=state.weights | statistics)
    if settings.nominal_batch is None:
        return _applied(state, gradients, hyper, packing, settings, settings.weight_decay)
    summed = jax.tree.map(lambda old, new: old + batch * new, state.accumulated, gradients)
    waiting = state._replace(accumulated=summed, batches_accumulated=state.batches_accumulated + 1)
    emptied = state._replace(accumulated=optax.tree.zeros_like(summed), batches_accumulated=jnp.zeros((), int))
    decay = settings.weight_decay * batch * max(round(settings.nominal_batch / batch), 1) / settings.nominal_batch
    applied = _applied(emptied, summed, hyper, packing, settings, decay)
    return choose(waiting.batches_accumulated >= hyper.accumulate, applied, waiting)


def choose(condition: Bool[Array, ""], if_true: State, if_false: State) -> State:
    """A select, not a branch, which would make a GPU wait for the host."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _applied(
    state: State, gradients: Packs, hyper: Hyperparameters, packing: Packing, settings: OptimizerSettings, decay: float
) -> State:
    trained = {key: state.weights[key] for key in gradients}
    decayed = optax.add_decayed_weights(decay, {key: packing.packs[key].role == "kernel" for key in trained})

    def through(transform: optax.GradientTransformation, values: Any) -> Any:
        return transform.update(values, transform.init(trained), trained)[0]

    if settings.clip is not None:
        gradients = through(optax.clip_by_global_norm(settings.clip), gradients)
    moments: Any
    if settings.name == "adamw":
        adam = optax.scale_by_adam(hyper.momentum, settings.variance_decay)
        direction, moments = adam.update(
            gradients, optax.ScaleByAdamState(state.updates, state.momentum, state.variance)
        )
        direction, state = through(decayed, direction), state._replace(momentum=moments.mu, variance=moments.nu)
    else:
        heavy_ball = optax.trace(hyper.momentum, nesterov=settings.name == "nesterov")
        direction, moments = heavy_ball.update(through(decayed, gradients), optax.TraceState(state.momentum))
        state = state._replace(momentum=moments.trace)

    weights = dict(state.weights)
    for key in trained:
        role, factor, _ = packing.packs[key]
        weights[key] -= factor * (hyper.bias_rate if role == "bias" else hyper.rate) * direction[key]  # type: ignore[index]
    updates = state.updates + 1
    share = 1 - _ema_decay(updates, settings)
    average = jax.tree.map(lambda old, new: old + share * (new - old), state.average, weights)
    return state._replace(weights=weights, average=average, updates=updates)


def _ema_decay(updates: Array, settings: OptimizerSettings) -> Float[Array, ""]:
    if settings.ema_ramp is not None:
        return settings.ema_decay * (1 - jnp.exp(-updates / settings.ema_ramp))
    return jnp.clip(1 - 1 / (AVERAGED_SHARE * updates), 0, settings.ema_decay)
