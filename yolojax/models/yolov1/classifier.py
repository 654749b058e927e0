"""The paper's first stage: a detector's trunk, an average pool and one layer of class scores."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from yolojax.base.settings import Settings
from yolojax.models.family import Candidates, ModelSpec, Network, Terms
from yolojax.models.yolov1.network import PRESETS
from yolojax.nn.layers import projection
from yolojax.objects import Objects

SUFFIX = "-classifier"


class Classifier(Network):
    """Its one object is the whole image, so it shares the detectors' feed, loop and inference."""

    models = tuple(name + SUFFIX for name in PRESETS)
    letterbox = False
    classifies = True

    def __init__(self, spec: ModelSpec) -> None:
        self.size = spec.size
        self.trunk = PRESETS[spec.name.removesuffix(SUFFIX)].build_trunk()
        self.stride = self.trunk.stride
        self.output = projection(self.trunk.width, len(spec.classes))

    def __call__(self, images: Float[Array, "n h w 3"], key: PRNGKeyArray | None = None) -> Float[Array, "n c"]:
        return self.output(self.trunk(images / 255).mean((1, 2), keepdims=True))[:, 0, 0].astype(jnp.float32)

    def loss(self, outputs: Float[Array, "n c"], objects: Objects, settings: Settings) -> Terms:
        """Cross-entropy against the image's class, or an even mix where augmentation joined images."""
        wanted = (jax.nn.one_hot(objects.labels, outputs.shape[-1]) * objects.valid[..., None]).sum(1)
        return {
            "class": optax.softmax_cross_entropy(outputs, wanted / jnp.maximum(wanted.sum(1, keepdims=True), 1)).mean()
        }

    def decode(self, outputs: Float[Array, "n c"]) -> Candidates:
        whole_image = jnp.array([0, 0, *self.size[::-1]], jnp.float32)
        return Candidates(jnp.broadcast_to(whole_image, (len(outputs), 1, 4)), jax.nn.softmax(outputs)[:, None])

    def class_columns(self) -> dict[str, Int[np.ndarray, "c _k"]]:
        return dict.fromkeys(("output.kernel", "output.bias"), np.arange(self.output.bias.shape[0])[:, None])
