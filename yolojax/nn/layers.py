"""Layers that every family shares. They compute in their input's dtype and keep float32 weights."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from yolojax.base.errors import UserError
from yolojax.nn import ops
from yolojax.nn.batch_norm import Activation, affine, normalise
from yolojax.nn.ops import Map

# Under jit, layers of one shape are traced and differentiated once.
_convolve = jax.jit(ops.convolve, static_argnums=(2, 3))
_normalise = jax.jit(normalise, static_argnums=(3, 4))


def blank(*shape: int, fill: float = 0.0) -> np.ndarray:
    """Weights until they are initialised or loaded, so that building a network costs nothing."""
    return np.broadcast_to(np.float32(fill), shape)


def parameter(*shape: int, fill: float = 0.0) -> nnx.Param:
    return nnx.Param(blank(*shape, fill=fill))


def uniform(rng: np.random.Generator, shape: tuple[int, ...], bound: float) -> np.ndarray:
    return (rng.random(shape, np.float32) * 2 - 1) * np.float32(bound)


class Block(nnx.Module):
    """A module with two hooks. Both run on the host, in NumPy, on children before their parent."""

    def initialise(self, rng: np.random.Generator) -> None:
        """Draw this block's own starting weights."""

    def fold(self) -> None:
        """Turn into the inference form, in place."""


class Norm(NamedTuple):
    """Batch norm's constants. `momentum` is the share of the running statistics that a step keeps."""

    epsilon: float = 1e-3
    momentum: float = 0.97


class BatchNorm(Block):
    """activation(scale · (x - mean) / √(var + epsilon) + bias), for each of `width` channels (arXiv 1502.03167).

    It starts on its running statistics. After `train()` it uses each batch's, and moves the running ones towards them.
    """

    def __init__(self, width: int, constants: Norm) -> None:
        self.epsilon, self.momentum = constants
        self.use_running_average = True
        self.scale = parameter(width, fill=1.0)
        self.bias = parameter(width)
        self.mean = nnx.BatchStat(blank(width))
        self.var = nnx.BatchStat(blank(width, fill=1.0))

    def __call__(self, x: Map, activation: Activation) -> Map:
        if self.use_running_average:
            return activation(affine(x, *map(jnp.asarray, self.gain_and_shift()))).astype(x.dtype)
        scale, bias = jnp.asarray(self.scale.get_value()), jnp.asarray(self.bias.get_value())
        y, mean, variance = _normalise(x, scale, bias, self.epsilon, activation)
        for running, value in ((self.mean, mean), (self.var, variance)):
            running.set_value(self.momentum * running.get_value() + (1 - self.momentum) * value)
        return y

    def gain_and_shift(self) -> tuple[Any, Any]:
        """What it does to each channel on its running statistics. NumPy weights give NumPy results."""
        variance = self.var.get_value() + self.epsilon
        gain = self.scale.get_value() / variance.__array_namespace__().sqrt(variance)
        return gain, self.bias.get_value() - gain * self.mean.get_value()

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Called by `nnx.view`."""
        if use_running_average is not None:
            self.use_running_average = use_running_average


class Conv(Block):
    """A `size`×`size` convolution from `inputs` to `outputs` channels, then batch norm, then `activation`.

    `stride`, `groups` and padding are as in `ops.convolve`. With `norm=None` a bias takes the place of batch norm.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        activation: Activation = ops.silu,
        norm: Norm | None = Norm(),  # noqa: B008
    ) -> None:
        if inputs % groups or outputs % groups:
            raise UserError(f"a convolution from {inputs} to {outputs} channels cannot have {groups} equal groups")
        self.stride, self.groups, self.activation = stride, groups, activation
        self.kernel = parameter(size, size, inputs // groups, outputs)
        self.norm: Any = nnx.data(BatchNorm(outputs, norm) if norm else None)
        self.bias: Any = nnx.data(None if norm else parameter(outputs))

    def __call__(self, x: Map) -> Map:
        kernel, bias = self.weights()
        return self.finish(_convolve(x, jnp.asarray(kernel), self.stride, self.groups), bias)

    @property
    def uses_batch_statistics(self) -> bool:
        return self.norm is not None and not self.norm.use_running_average

    def weights(self) -> tuple[Any, Any]:
        """The kernel and the bias, which is None if batch statistics follow.

        Running statistics are folded in, so that they cost no pass over the map, forwards or back (arXiv 2305.11624).
        """
        return (self.kernel.get_value(), None) if self.uses_batch_statistics else self.folded_weights()

    def folded_weights(self) -> tuple[Any, Any]:
        if self.norm is None:
            return self.kernel.get_value(), self.bias.get_value()
        gain, shift = self.norm.gain_and_shift()
        return self.kernel.get_value() * gain[None, None, None], shift

    def finish(self, x: Map, bias: Any) -> Map:
        """All that follows the convolution."""
        return self.norm(x, self.activation) if bias is None else self.activation(ops.add_bias(x, bias))

    def initialise(self, rng: np.random.Generator) -> None:
        """Kernel and bias uniform in ±1/√fan_in."""
        bound = float(np.prod(self.kernel.shape[:3])) ** -0.5
        for weights in (self.kernel, self.bias):
            if weights is not None:
                weights.set_value(uniform(rng, weights.shape, bound))

    def fold(self) -> None:
        self.kernel, self.bias = map(nnx.Param, self.folded_weights())
        self.norm = nnx.data(None)


def projection(inputs: int, outputs: int, groups: int = 1) -> Conv:
    """A 1×1 convolution with a bias and nothing after it."""
    return Conv(inputs, outputs, groups=groups, activation=ops.linear, norm=None)


def together(convs: Sequence[Conv], x: Map) -> list[Map]:
    """Apply each convolution to `x`. Ungrouped ones that differ only in width run as one, which reads `x` once."""
    if any(conv.groups > 1 for conv in convs) or len({(conv.kernel.shape[0], conv.stride) for conv in convs}) > 1:
        return [conv(x) for conv in convs]
    kernels, biases = zip(*(conv.weights() for conv in convs), strict=True)
    joined = _convolve(x, jnp.concatenate(kernels, axis=-1), convs[0].stride, 1)
    parts = jnp.split(joined, np.cumsum([kernel.shape[-1] for kernel in kernels])[:-1], axis=-1)
    return [conv.finish(part, bias) for conv, part, bias in zip(convs, parts, biases, strict=True)]


class RepConv(Block):
    """SiLU of the sum of a 3×3 and a 1×1 branch, each with batch norm, which fold into one (arXiv 2101.03697)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.wide = Conv(inputs, outputs, 3, activation=ops.linear)
        self.point: Conv | None = nnx.data(Conv(inputs, outputs, 1, activation=ops.linear))

    def __call__(self, x: Map) -> Map:
        if self.point is None:
            return ops.silu(self.wide(x))
        if self.wide.uses_batch_statistics or self.point.uses_batch_statistics:
            return ops.silu(self.wide(x) + self.point(x))
        kernel, bias = _summed(self.wide, self.point)
        return ops.silu(ops.add_bias(_convolve(x, jnp.asarray(kernel), 1, 1), bias))

    def fold(self) -> None:
        if self.point is not None:
            self.wide.kernel, self.wide.bias = map(nnx.Param, _summed(self.wide, self.point))
            self.point = nnx.data(None)


def _summed(wide: Conv, point: Conv) -> tuple[Any, Any]:
    """The kernel and bias of the one 3×3 convolution that equals both."""
    (kernel, bias), (tap, other_bias) = wide.folded_weights(), point.folded_weights()
    return kernel + tap * np.pad(np.ones((1, 1, 1, 1), np.float32), [(1, 1), (1, 1), (0, 0), (0, 0)]), bias + other_bias


def steps(layers: Iterable[Callable[[Map], Map]], x: Map) -> list[Map]:
    """The input, then what each layer makes of the one before."""
    maps = [x]
    for layer in layers:
        maps.append(layer(maps[-1]))
    return maps


def pooled(x: Map) -> list[Map]:
    """The input and its 5×5, 9×9 and 13×13 maxima."""
    return steps([lambda x: ops.max_pool(x, 5, 1)] * 3, x)
