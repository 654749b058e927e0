"""Muon (Jordan et al., 2024) for convolutions, with whitened inputs and steps in proportion to each kernel.

A kernel is a matrix with a column for each output. Muon moves it along the nearest orthogonal matrix to its momentum,
so that rare directions are learnt as fast as common ones. Two things are added here.

- A layer's inputs are far from white: after SiLU they share a large mean. Each kernel learns from its own momentum a
  matrix Q that evens them out, and the direction is Qᵀ · orthogonal(Q · momentum).
- Batch norm leaves a kernel's scale free, and weight files differ in it. So the step is a share of the kernel's size.

Every array here is a stack of kernels of one shape.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from yolojax.base import devices

Kernels = Float[Array, "n rows columns i o"]
ByInput = Float[Array, "n i rows columns o"]  # a matrix for whitening and for orthogonalising, with no copy
Squares = Float[Array, "n m m"]

STEP = 10  # at a rate of 0.001 a kernel changes by 1%, as one with weights of 0.1 would under Adam
LEAST_SIZE = 0.1  # of 1/√fan_in, so that a kernel of zeros can leave them
WIDEST = 2048  # channels; the cost goes with their cube
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 4  # Jordan's quintic
WHITENING, RELAXATION = 0.5, 0.01  # how fast Q shrinks the strongest inputs, and returns to the identity
TINY = 1e-12


class MuonState(NamedTuple):
    momentum: Any
    shrinkage: Any  # the identity less Q


def suits(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and max(shape) <= WIDEST


def scale_by_muon(beta: Float[Array, ""]) -> optax.GradientTransformation:
    """With Nesterov momentum that decays by `beta`."""

    def init(kernels: Any) -> MuonState:
        squares = jax.tree.map(lambda x: jnp.zeros((len(x), x.shape[3], x.shape[3])), kernels)
        return MuonState(optax.tree.zeros_like(kernels), squares)

    def update(gradients: Any, state: Any, kernels: Any = None) -> tuple[Any, MuonState]:
        momentum = optax.tree.update_moment(gradients, state.momentum, beta, 1)
        ahead = optax.tree.update_moment(gradients, momentum, beta, 1)
        whiteners = jax.tree.map(lambda x: jnp.eye(x.shape[1])[None] - x, state.shrinkage)
        white = jax.tree.map(lambda q, x: _mixed(q, jnp.moveaxis(x / _norm(x), 3, 1)), whiteners, ahead)
        turned = jax.tree.unflatten(jax.tree.structure(white), orthogonal(jax.tree.leaves(white)))
        turned = jax.tree.map(lambda q, x: _mixed(q.mT, x), whiteners, turned)
        directions = jax.tree.map(_in_proportion, turned, kernels, gradients, ahead)
        return directions, MuonState(momentum, jax.tree.map(_adapted, state.shrinkage, whiteners, white))

    return optax.GradientTransformation(init, update)


def orthogonal(stacks: list[ByInput]) -> list[ByInput]:
    """Each X as X (XᵀX)^-½, roughly and up to a factor.

    Optax iterates on X itself. Iterating on XᵀX takes half the arithmetic, and lets all kernels of one width, whatever
    their shape, share a few launches. It needs full float32 products, or rounding makes eigenvalues negative.
    """
    matrices = [x.reshape(len(x), -1, x.shape[-1]) for x in stacks]
    tall = [x.shape[1] >= x.shape[2] for x in matrices]
    grams = [_exactly(x.mT, x) if is_tall else _exactly(x, x.mT) for x, is_tall in zip(matrices, tall, strict=True)]
    roots: dict[int, Squares] = {}
    for side in sorted({gram.shape[1] for gram in grams}):
        alike = {index: gram for index, gram in enumerate(grams) if gram.shape[1] == side}
        joined = devices.shared_out(_inverse_root, jnp.concatenate(list(alike.values())))
        roots |= zip(alike, jnp.split(joined, np.cumsum(list(map(len, alike.values())))[:-1]), strict=True)
    return [
        (x @ roots[index] if tall[index] else roots[index] @ x).reshape(stacks[index].shape)
        for index, x in enumerate(matrices)
    ]


def _inverse_root(gram: Squares) -> Squares:
    (a, b, c), identity = NEWTON_SCHULZ, jnp.eye(gram.shape[1])[None]
    gram, root = _unit(gram), None
    for _ in range(ITERATIONS):
        factor = a * identity + b * gram + c * _exactly(gram, gram)
        root, gram = factor if root is None else _exactly(root, factor), _exactly(_exactly(factor, gram), factor)
    return jnp.asarray(root)


def _adapted(shrinkage: Squares, whitener: Squares, white: ByInput) -> Squares:
    """Shrinks each mixture of inputs by its share of what is left in the whitened momentum."""
    rows = jax.lax.collapse(white, 2)
    return (1 - RELAXATION) * (shrinkage + WHITENING * _unit(rows @ rows.mT) @ whitener)


def _in_proportion(direction: ByInput, kernel: Kernels, gradient: Kernels, momentum: Kernels) -> Kernels:
    """A layer that the batch did not reach, such as a level without objects, does not run on by momentum alone."""
    size = jnp.maximum(_norm(kernel), LEAST_SIZE * math.sqrt(kernel.shape[-1]))
    reached = jnp.minimum(_norm(gradient) / _norm(momentum), 1)
    return jnp.moveaxis(direction, 1, 3) * (STEP * size * reached / _norm(direction))


def _mixed(whitener: Squares, x: ByInput) -> ByInput:
    return (whitener @ jax.lax.collapse(x, 2)).reshape(x.shape)


def _norm(x: Float[Array, "n *_sides"]) -> Float[Array, "n *_ones"]:
    return jnp.sqrt(jnp.square(x).sum(range(1, x.ndim), keepdims=True)) + TINY


def _unit(x: Squares) -> Squares:
    """No eigenvalue is above 1."""
    return x / _norm(x)


def _exactly(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
