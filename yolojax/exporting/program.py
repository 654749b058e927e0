"""What every format exports."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from yolojax.base import devices
from yolojax.inference.engine import Thresholds
from yolojax.models.family import ModelSpec, Network
from yolojax.nms import suppress

Outputs = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Program:
    spec: ModelSpec
    network: Network  # folded
    nms: Thresholds | None = None

    @property
    def fitting(self) -> str:
        return "letterbox" if self.network.letterbox else "stretch"

    def propose(self, image: Float[Array, "h w 3"]) -> Outputs:
        """For one image in RGB 0..255. Each format adds the batch axis, so no network meets one of unknown length."""
        network = jax.tree.map(jnp.asarray, self.network)
        with devices.writing_for("export"):  # plain convolutions, which every runtime has its own way with
            boxes, scores = network.decode(network(image[None]))
        return {"boxes": boxes[0], "scores": scores[0]}

    def suppressed(self, candidates: Outputs) -> Outputs:
        if self.nms is None:
            return candidates
        boxes, scores, (least_score, most_iou, _, limit) = candidates["boxes"], candidates["scores"], self.nms
        return suppress(boxes, scores, least_score, most_iou, min(limit, len(boxes)), multi_label=False)._asdict()

    def candidates(self, images: Float[np.ndarray, "n h w 3"]) -> Outputs:
        """What the network itself makes of a batch: the measure for every export."""
        return nnx.jit(lambda network, batch: network.decode(network(batch))._asdict())(self.network, images)
