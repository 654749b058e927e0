"""The training state, and one batch's update of it: accumulation, an Optax chain and the EMA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool

from yolojax.base import devices
from yolojax.config import Config, OptimizerSettings
from yolojax.nn.arrays import Arrays
from yolojax.training import muon
from yolojax.training.packing import Pack, Packing, Packs
from yolojax.training.schedule import Hyperparameters

Stages = dict[str, optax.GradientTransformation]


def _muon_or_adam(settings: OptimizerSettings, beta: Array) -> optax.GradientTransformation:
    def takes_muon(pack: Pack) -> bool:
        return pack.role == "kernel" and muon.suits(pack.shape) and not pack.scores_classes

    kinds = {"muon": muon.scale_by_muon(beta), "adam": optax.scale_by_adam(beta, settings.variance_decay)}
    return optax.partition(kinds, lambda packs: {pack: "muon" if takes_muon(pack) else "adam" for pack in packs})


# From the settings, the momentum and the weight decay: what turns clipped gradients into a direction. Checkpoints use
# the stages' names. Their state must start as zeros, which spares compiling its initialisation.
OPTIMIZERS: dict[str, Callable[[OptimizerSettings, Array, optax.GradientTransformation], Stages]] = {
    "adamw": lambda s, beta, decay: {"adam": optax.scale_by_adam(beta, s.variance_decay), "decay": decay},
    "muon": lambda s, beta, decay: {"split": _muon_or_adam(s, beta), "decay": decay},
    "sgd": lambda _, beta, decay: {"decay": decay, "momentum": optax.trace(beta)},
    "nesterov": lambda _, beta, decay: {"decay": decay, "momentum": optax.trace(beta, nesterov=True)},
}


class State(NamedTuple):
    weights: Packs  # with batch statistics
    average: Packs  # their EMA
    optimizer: optax.OptState
    accumulated: Packs  # with a nominal batch only
    batches_accumulated: Any
    updates: Any


def chain(config: Config, packing: Packing, hyper: Hyperparameters) -> optax.GradientTransformation:
    """Clipping, the optimiser's stages, and the rates, of which biases and new classes have their own."""
    settings, decay = config.optimizer, config.optimizer.weight_decay
    if nominal := settings.nominal_batch:
        decay *= config.batch * max(round(nominal / config.batch), 1) / nominal
    decayed = optax.add_decayed_weights(decay, lambda packs: {pack: pack.role == "kernel" for pack in packs})

    def descend(directions: Any, _: Any) -> Packs:
        rates = {pack: hyper.bias_rate if pack.role == "bias" else hyper.rate for pack in directions}
        rates |= {pack: jnp.where(new, hyper.new_class_rate, rates[pack]) for pack, new in packing.new_columns.items()}
        return {pack: -pack.rate_factor * rate * directions[pack] for pack, rate in rates.items()}

    return optax.named_chain(
        ("clip", optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity()),
        *OPTIMIZERS[settings.name](settings, hyper.momentum, decayed).items(),
        ("rate", optax.stateless(descend)),
    )


def initial_state(arrays: Arrays, packing: Packing, config: Config) -> State:
    """On the host."""
    weights = packing.pack({name: np.asarray(array, np.float32) for name, array in arrays.items()}, packing.members)
    trained = {pack: weights[pack] for pack in packing.trained}
    init = chain(config, packing, Hyperparameters(0, 0, 0, 1, 0)).init
    optimizer = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(init, trained))
    accumulated = jax.tree.map(np.zeros_like, trained if config.optimizer.nominal_batch else {})
    return State(weights, jax.tree.map(np.copy, weights), optimizer, accumulated, np.int32(0), np.int32(0))


def update(
    state: State, gradients: Packs, statistics: Packs, hyper: Hyperparameters, config: Config, packing: Packing
) -> State:
    """`gradients` are those of an average image; a nominal batch sums them over its images, as the originals do."""
    state = state._replace(weights=state.weights | statistics)
    if config.optimizer.nominal_batch is None:
        return _applied(state, gradients, hyper, config, packing)
    summed: Any = optax.tree.add_scale(state.accumulated, config.batch, gradients)  # `optax.MultiSteps` would average
    state = state._replace(accumulated=summed, batches_accumulated=state.batches_accumulated + 1)
    return only_if(
        state.batches_accumulated >= hyper.accumulate, lambda: _applied(state, summed, hyper, config, packing), state
    )


def only_if(condition: Bool[Array, ""], changed: Callable[[], State], unchanged: State) -> State:
    if devices.platform() == "cpu":
        return jax.lax.cond(condition, changed, lambda: unchanged)
    return optax.tree.where(condition, changed(), unchanged)  # a branch would make a GPU wait for the host


def _applied(state: State, gradients: Packs, hyper: Hyperparameters, config: Config, packing: Packing) -> State:
    trained, settings, updates = {pack: state.weights[pack] for pack in gradients}, config.optimizer, state.updates + 1
    changes, optimizer = chain(config, packing, hyper).update(gradients, state.optimizer, trained)
    weights = state.weights | optax.tree.add(trained, changes)
    if settings.ema_ramp is None:
        kept = jnp.clip(1 - 1 / (settings.ema_share * updates), 0, settings.ema_decay)
    else:
        kept = settings.ema_decay * (1 - jnp.exp(-updates / settings.ema_ramp))
    average = jax.tree.map(lambda old, new: old + (1 - kept) * (new - old), state.average, weights)
    return State(weights, average, optimizer, jax.tree.map(jnp.zeros_like, state.accumulated), np.int32(0), updates)
