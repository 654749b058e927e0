"""Giving folded weights their batch norms back, so that they can be trained.

Training normalises by each batch's own statistics, so a batch norm that merely passes its input on would wreck the
network at the first step. Each is instead given the mean μ and variance σ² of its input on the training images, with
the scale √(σ² + ε) and the shift bias + μ. It then changes nothing in prediction, and next to nothing in training.
"""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array, Float

from yolojax.base.settings import Size
from yolojax.heads.anchor import Implicit
from yolojax.models.registry import build
from yolojax.nn.arrays import Arrays, arrays_of, folded, initialised, named_blocks, with_arrays
from yolojax.nn.batch_norm import PIXELS
from yolojax.nn.layers import BatchNorm, Conv, RepConv
from yolojax.nn.ops import Map
from yolojax.weights.stored import Weights

Moments = tuple[Float[np.ndarray | Array, "c"], Float[np.ndarray | Array, "c"]]  # each channel's mean and variance


def unfolded(weights: Weights, size: Size, images: list[np.ndarray]) -> Weights:
    """Weights for `transfer` that predict the same. They lack any auxiliary branch, which folding dropped."""
    parts, arrays = named_blocks(build(weights.spec)), dict(weights.arrays)
    # An idle second branch has a scale of zero, and a random kernel, without which that scale would get no gradient.
    idle = {
        f"{name}.point": initialised(part.point, seed)
        for seed, (name, part) in enumerate(parts.items())
        if isinstance(part, RepConv) and part.point is not None and f"{name}.wide.kernel" in arrays
    }
    for name, part in (idle | {name: part for name, part in parts.items() if isinstance(part, Implicit)}).items():
        arrays |= {f"{name}.{key}": array * (key != "norm.scale") for key, array in arrays_of(part).items()}

    for name, (mean, variance) in _measured(weights, size, images).items():
        if isinstance(norm := parts.get(f"{name}.norm"), BatchNorm):
            scale, bias = np.sqrt(variance + norm.epsilon), arrays.pop(f"{name}.bias") + mean
            own = {"mean": mean, "var": variance, "scale": scale, "bias": bias}
            arrays |= {f"{name}.norm.{key}": array for key, array in own.items()}
    return Weights(weights.spec, arrays)


def _measured(weights: Weights, size: Size, images: list[np.ndarray]) -> dict[str, Moments]:
    """The moments of each convolution's output, before its bias."""
    network = folded(build(replace(weights.spec, size=size)))
    # A dense head of another size stays blank. No batch norm follows it.
    fitting = {
        name: x for name, blank in arrays_of(network).items() if (x := weights.arrays[name]).shape == blank.shape
    }

    @jax.jit
    def moments_of(arrays: Arrays, image: Array) -> dict[str, Moments]:
        live = with_arrays(network, arrays)
        moments: dict[str, Moments] = {}

        def tap(name: str, conv: Conv) -> None:
            def finish(x: Map, bias: Array) -> Map:
                moments[name] = x.mean(PIXELS), x.var(PIXELS)
                return Conv.finish(conv, x, bias)

            conv.finish = finish  # type: ignore[method-assign]

        for name, part in named_blocks(live).items():
            if isinstance(part, Conv):
                tap(name, part)
        live(image[None].astype(np.float32))
        return moments

    arrays = jax.device_put(fitting)
    by_image = [jax.device_get(moments_of(arrays, image)) for image in images]
    stacked = jax.tree.map(lambda *each: np.stack(each), *by_image)
    return {name: (means.mean(0), variances.mean(0) + means.var(0)) for name, (means, variances) in stacked.items()}
