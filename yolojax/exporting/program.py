"""What every format exports."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from yolojax.base import devices
from yolojax.heads.interface import ModelSpec
from yolojax.inference.engine import Thresholds
from yolojax.models.network import Network
from yolojax.nms import suppress

Outputs = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Program:
    spec: ModelSpec
    network: Network  # folded
    nms: Thresholds | None = None

    @property
    def fitting(self) -> str:
        return "letterbox" if self.network.head.letterbox else "stretch"

    def propose(self, image: Float[Array, "h w 3"]) -> Outputs:
        """For one image in RGB 0..255. Each format adds the batch axis, so no network meets one of unknown length."""
        network = jax.tree.map(jnp.asarray, self.network)
        with devices.writing_for("export"):  # plain convolutions, which every runtime has its own way with
            boxes, scores = network.decode(network(image[None]))
        return {"boxes": boxes[0], "scores": scores[0]}

    def suppressed(self, candidates: Outputs) -> Outputs:
        if self.nms is None:
            return candidates
        boxes, (score, iou, _, limit, _) = candidates["boxes"], self.nms
        kept = suppress(boxes, candidates["scores"], score, iou, min(limit, len(boxes)), multi_label=False)
        return {"boxes": kept.take(boxes), "scores": kept.scores, "labels": kept.labels}

    def candidates(self, images: Float[np.ndarray, "n h w 3"]) -> Outputs:
        """What the network itself makes of a batch: the measure for every export."""
        return jax.jit(lambda network, batch: network.decode(network(batch))._asdict())(self.network, images)
