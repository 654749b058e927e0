"""The head of YOLOv1's first stage, on ImageNet: an average pool and one layer of class scores."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from yolojax.base.settings import Settings
from yolojax.heads.interface import Candidates, Head, ModelSpec
from yolojax.losses import Terms
from yolojax.nn.layers import projection
from yolojax.nn.ops import Map
from yolojax.objects import Objects


class ClassifierHead(Head):
    """Its one object is the whole image, so it shares the detectors' loader, loop and inference."""

    letterbox, classifies = False, True

    def __init__(self, spec: ModelSpec, widths: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__(spec, widths, strides)
        self.output = projection(widths[-1], self.classes)

    def __call__(self, maps: Sequence[Map], key: PRNGKeyArray | None = None) -> Float[Array, "n c"]:
        return self.output(maps[-1].mean((1, 2), keepdims=True))[:, 0, 0].astype(jnp.float32)

    def loss(self, outputs: Float[Array, "n c"], objects: Objects, settings: Settings) -> Terms:
        """Cross-entropy against the image's class, or an even mix where augmentation joined images."""
        wanted = (jax.nn.one_hot(objects.labels, outputs.shape[-1]) * objects.valid[..., None]).sum(1)
        return {
            "class": optax.softmax_cross_entropy(outputs, wanted / jnp.maximum(wanted.sum(1, keepdims=True), 1)).mean()
        }

    def decode(self, outputs: Float[Array, "n c"]) -> Candidates:
        whole_image = jnp.array([0, 0, *self.spec.size[::-1]], jnp.float32)
        return Candidates(jnp.broadcast_to(whole_image, (len(outputs), 1, 4)), jax.nn.softmax(outputs)[:, None])

    def class_columns(self) -> list[tuple[nnx.Param, Int[np.ndarray, "c _k"]]]:
        return [(weights, np.arange(self.classes)[:, None]) for weights in (self.output.kernel, self.output.bias)]
