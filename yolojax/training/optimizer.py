"""The training state, and one batch's update of it: accumulation, an Optax chain and the EMA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool

from yolojax.base import devices
from yolojax.config import Config, OptimizerSettings
from yolojax.nn.arrays import Arrays
from yolojax.training.packing import Packing, Packs, Shapes
from yolojax.training.schedule import Hyperparameters

AVERAGED_SHARE = 0.1  # of the updates so far, without `ema_ramp`


class Optimizer(NamedTuple):
    """`stages(settings, momentum, weight decay)` turn clipped gradients into a direction. Checkpoints use their names.

    `label(name, shapes of all arrays)` sets arrays apart for a mask or a partition, which finds it as `Pack.label`.
    """

    stages: Callable[[OptimizerSettings, Array, optax.GradientTransformation], dict[str, optax.GradientTransformation]]
    label: Callable[[str, Shapes], str] = lambda name, shapes: ""


OPTIMIZERS = {
    "adamw": Optimizer(lambda s, beta, decay: {"adam": optax.scale_by_adam(beta, s.variance_decay), "decay": decay}),
    "sgd": Optimizer(lambda _, beta, decay: {"decay": decay, "momentum": optax.trace(beta)}),
    "nesterov": Optimizer(lambda _, beta, decay: {"decay": decay, "momentum": optax.trace(beta, nesterov=True)}),
}


class State(NamedTuple):
    weights: Packs  # with batch statistics
    average: Packs  # their EMA
    optimizer: optax.OptState
    accumulated: Packs  # with a nominal batch only
    batches_accumulated: Any
    updates: Any


def packing_for(network: nnx.Module, config: Config) -> Packing:
    return Packing(network, config, OPTIMIZERS[config.optimizer.name].label)


def chain(config: Config, hyper: Hyperparameters) -> optax.GradientTransformation:
    """Clipping, the optimiser's stages, and the rates. Only kernels decay, and biases have a rate of their own."""
    settings, decay = config.optimizer, config.optimizer.weight_decay
    if nominal := settings.nominal_batch:
        decay *= config.batch * max(round(nominal / config.batch), 1) / nominal
    decayed = optax.add_decayed_weights(decay, lambda packs: {pack: pack.role == "kernel" for pack in packs})

    def descend(directions: Any, _: Any) -> Packs:
        rates = {pack: hyper.bias_rate if pack.role == "bias" else hyper.rate for pack in directions}
        return {pack: -pack.rate_factor * rate * directions[pack] for pack, rate in rates.items()}

    return optax.named_chain(
        ("clip", optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity()),
        *OPTIMIZERS[settings.name].stages(settings, hyper.momentum, decayed).items(),
        ("rate", optax.stateless(descend)),
    )


def initial_state(arrays: Arrays, packing: Packing, config: Config) -> State:
    """On the host."""
    weights = packing.pack({name: np.asarray(array, np.float32) for name, array in arrays.items()}, packing.members)
    trained = {pack: weights[pack] for pack in packing.trained}
    init = chain(config, Hyperparameters(0, 0, 0, 1, 0)).init
    optimizer = jax.device_get(jax.jit(init, compiler_options={"xla_backend_optimization_level": 0})(trained))
    accumulated = jax.tree.map(np.zeros_like, trained if config.optimizer.nominal_batch else {})
    return State(weights, jax.tree.map(np.copy, weights), optimizer, accumulated, np.int32(0), np.int32(0))


def update(state: State, gradients: Packs, statistics: Packs, hyper: Hyperparameters, config: Config) -> State:
    """`gradients` are those of an average image; a nominal batch sums them over its images, as the originals do."""
    state = state._replace(weights=state.weights | statistics)
    if config.optimizer.nominal_batch is None:
        return _applied(state, gradients, hyper, config)
    summed: Any = optax.tree.add_scale(state.accumulated, config.batch, gradients)  # `optax.MultiSteps` would average
    state = state._replace(accumulated=summed, batches_accumulated=state.batches_accumulated + 1)
    return only_if(state.batches_accumulated >= hyper.accumulate, lambda: _applied(state, summed, hyper, config), state)


def only_if(condition: Bool[Array, ""], changed: Callable[[], State], unchanged: State) -> State:
    if devices.platform() == "cpu":
        return jax.lax.cond(condition, changed, lambda: unchanged)
    return optax.tree.where(condition, changed(), unchanged)  # a branch would make a GPU wait for the host


def _applied(state: State, gradients: Packs, hyper: Hyperparameters, config: Config) -> State:
    trained, settings, updates = {pack: state.weights[pack] for pack in gradients}, config.optimizer, state.updates + 1
    changes, optimizer = chain(config, hyper).update(gradients, state.optimizer, trained)
    weights = state.weights | optax.tree.add(trained, changes)
    if settings.ema_ramp is None:
        kept = jnp.clip(1 - 1 / (AVERAGED_SHARE * updates), 0, settings.ema_decay)
    else:
        kept = settings.ema_decay * (1 - jnp.exp(-updates / settings.ema_ramp))
    average = jax.tree.map(lambda old, new: old + (1 - kept) * (new - old), state.average, weights)
    return State(weights, average, optimizer, jax.tree.map(jnp.zeros_like, state.accumulated), np.int32(0), updates)
