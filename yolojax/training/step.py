"""The one compiled step: augmentation, forward, loss, backward, optimiser and EMA."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray

from yolojax.augment.batch import augment
from yolojax.base import devices
from yolojax.config import Config
from yolojax.data.tiles import Tile
from yolojax.losses import Terms
from yolojax.models.network import Network
from yolojax.nn.arrays import Arrays, arrays_of, in_training_mode, with_arrays
from yolojax.objects import Objects
from yolojax.training.optimizer import State, only_if, update
from yolojax.training.packing import Packing, Packs
from yolojax.training.schedule import Hyperparameters

Pass = tuple[Packs, Packs, Terms]  # the gradients, the new batch statistics and the loss


class Outcome(NamedTuple):
    terms: Terms
    finite: Any  # if not, the step changed nothing
    overflow: Any
    request: Any  # the highest of any host's, so that all act on it at the same step


def make_step(network: Network, packing: Packing, config: Config, slots: int, mesh: Mesh) -> Any:
    """A jitted step that donates its state. Batch statistics are global, so the device count changes no result."""
    dtype = devices.compute_dtype(config.precision, mesh.devices.flat[0])
    loss_settings = network.head.LossSettings.parse(config.loss, "loss")
    network = in_training_mode(network, packing.kept_statistics)

    def gradients_of(weights: Packs, images: Array, objects: Objects, key: PRNGKeyArray) -> Pass:
        def loss_of(trained: Arrays, others: Arrays) -> tuple[Array, tuple[Packs, Terms]]:
            live = with_arrays(network, trained | others)
            with jax.named_scope("network"):
                outputs = live(images, key)
            with jax.named_scope("loss"):
                terms = live.loss(outputs, objects, loss_settings)
            return optax.tree.sum(terms), (packing.pack(arrays_of(live), packing.statistics), terms)

        trained = packing.unpack({pack: weights[pack] for pack in packing.trained})
        others = packing.unpack({pack: weights[pack] for pack in weights if pack not in packing.trained})
        gradients, rest = jax.grad(loss_of, has_aux=True)(trained, others)
        return jax.tree.map(_row_major, packing.pack(gradients, packing.trained)), *rest

    def in_micro_batches(weights: Packs, images: Array, objects: Objects, key: PRNGKeyArray) -> Pass:
        count = config.batch // (config.micro_batch or config.batch)
        if count == 1:
            return gradients_of(weights, images, objects, key)

        def add(carried: tuple[Packs, Packs], part: tuple) -> tuple[tuple[Packs, Packs], Terms]:
            gradients, statistics, terms = gradients_of(weights | carried[1], *part)
            return (optax.tree.add_scale(carried[0], 1 / count, gradients), statistics), terms  # type: ignore[return-value]

        # Every count-th lane, so that each micro-batch is spread over all devices.
        parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), (images, objects))
        zeros = {pack: jnp.zeros_like(weights[pack]) for pack in packing.trained}
        start = zeros, {pack: weights[pack] for pack in packing.statistics}
        totals, terms = jax.lax.scan(add, start, (*parts, jax.random.split(key, count)))
        return *totals, jax.tree.map(jnp.mean, terms)

    def train_step(
        state: State, window: Tile, seed_and_step: Int[Array, "2"], scheduled: Array, requests: Int[Array, "devices"]
    ) -> tuple[State, Outcome]:
        (seed, step), hyper = seed_and_step, Hyperparameters(*scheduled)
        augment_key, dropout_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), step))
        with jax.named_scope("augment"):
            batch = augment(window, step, augment_key, hyper.mosaic_open > 0, config.augment, slots)
            images, objects = jax.lax.with_sharding_constraint(
                (batch.images.astype(dtype), batch.objects), devices.split(mesh)
            )
        gradients, statistics, terms = in_micro_batches(state.weights, images, objects, dropout_key)
        with jax.named_scope("optimizer"), jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            finite = jnp.isfinite(optax.tree.norm(gradients) + optax.tree.sum((statistics, terms)))
            updated = only_if(finite, lambda: update(state, gradients, statistics, hyper, config, packing), state)
            return updated, Outcome(terms, finite, batch.overflow, requests.max())

    whole, split = devices.whole(mesh), devices.split(mesh)
    return jax.jit(
        train_step,
        in_shardings=(whole, split, whole, whole, split),
        out_shardings=whole,
        donate_argnums=0,
        compiler_options=devices.compiler_options(),
    )


def _row_major(gradient: Array) -> Array:
    """Otherwise cuDNN's layout of a kernel spreads to its update, and each part of the state is transposed and back."""
    if devices.platform() != "gpu" or gradient.ndim < 5:
        return gradient
    return jax.lax.optimization_barrier(gradient.ravel()).reshape(gradient.shape)
