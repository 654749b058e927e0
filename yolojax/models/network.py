"""A network is a body and a head."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int, Num, PRNGKeyArray

from yolojax.base.errors import UserError
from yolojax.base.settings import Settings, Size
from yolojax.heads.interface import Candidates, Head
from yolojax.losses import Terms
from yolojax.nn.arrays import variables
from yolojax.objects import Objects


class Network(nnx.Module):
    """A detector, as an ordinary `nnx.Module`.

    Args:
        body: Any module that takes NHWC images, RGB in 0..1, and returns a list of NHWC maps, finest first.
        head: Turns the maps into predictions, and owns their decoding and their loss.
        stored_as: Other starts for the dotted paths of variables, by which files and settings then know them.
    """

    def __init__(self, body: Any, head: Head, stored_as: Mapping[str, str] | None = None) -> None:
        self.body, self.head, self.stored_as = body, head, tuple((stored_as or {}).items())
        self.stride = max(head.strides)  # both sides of an image must be a multiple of it
        self.hub_trunk: str | None = getattr(body, "hub_trunk", None)  # where ImageNet weights for it come from

    def __call__(self, images: Num[Array | np.ndarray, "n h w 3"], key: PRNGKeyArray | None = None) -> Any:
        """The head's raw outputs for RGB in 0..255, in their dtype if that is a float. A `key` drives dropout."""
        if key is not None:
            streams = (node for _, node in nnx.iter_graph(self.body) if isinstance(node, nnx.RngStream))
            for index, stream in enumerate(streams):
                stream.key.set_value(jax.random.fold_in(key, index))
        maps = self.body(jnp.asarray(images) / 255)
        (n, h, w, _), head = images.shape, self.head
        wanted = [(n, h // step, w // step, width) for width, step in zip(head.widths, head.strides, strict=True)]
        if (found := [x.shape for x in maps][: len(wanted)]) != wanted:
            cause = f"the head's widths and strides need a list of maps of the shapes {wanted}"
            raise UserError(f"for images of {h}x{w}, {cause}, but the body returns {found}")
        return head(maps, key)

    def loss(self, outputs: Any, objects: Objects, settings: Settings | None = None) -> Terms:
        """Weighted float32 terms by name, whose sum is the loss of an average image of the batch.

        Args:
            outputs: What the network made of the batch.
            objects: The batch's labels, in the pixels of its images.
            settings: A `head.LossSettings`; by default the published ones.
        """
        return self.head.loss(outputs, jax.tree.map(jnp.asarray, objects), settings or self.head.LossSettings())

    def decode(self, outputs: Any) -> Candidates:
        """Every box that the outputs propose, with its class scores, in float32 and before NMS."""
        return self.head.decode(outputs)

    def check_size(self, size: Size) -> None:
        if any(side % self.stride for side in size):
            fitting = "x".join(str(max(round(side / self.stride), 1) * self.stride) for side in size)
            raise UserError(f"size {size[0]}x{size[1]} is not a multiple of {self.stride}; try --size {fitting}")
        if not self.head.takes_any_size and size != (only := self.head.spec.size):
            raise UserError(f"size {size[0]}x{size[1]} does not fit: the dense head takes {only[0]}x{only[1]}")

    def class_columns(self) -> dict[str, Int[np.ndarray, "c _k"]]:
        """The head's, by the names of their arrays."""
        names = {id(variable): name for name, variable in variables(self).items()}
        return {names[id(variable)]: columns for variable, columns in self.head.class_columns()}
