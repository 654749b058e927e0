"""What a family of detectors supplies. Nothing outside `models/` and `weights/` knows more than this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from yolojax.base.errors import UserError
from yolojax.base.settings import Settings
from yolojax.nn.layers import Block
from yolojax.objects import Objects

Size = tuple[int, int]  # height, width
Terms = dict[str, Float[Array, ""]]


@dataclass(frozen=True)
class ModelSpec:
    """All it takes to build a network. Stored beside its weights, as JSON."""

    name: str
    size: Size
    classes: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # values for the family's `Options`
    exact_size: bool = False  # it was given as height×width

    @property
    def trims_padding(self) -> bool:
        """Whether detection leaves needless padding off, as it does for a size that was given as one side."""
        return not self.exact_size and self.size[0] == self.size[1]


class Candidates(NamedTuple):
    """Every box a network proposes, in its input's pixels, with a score in 0..1 for each class."""

    boxes: Float[Array, "n p 4"]
    scores: Float[Array, "n p c"]


class Diagnosis(NamedTuple):
    """What a family makes of a data set."""

    options: dict[str, Any]  # those it fitted, such as anchors
    notes: list[str]  # sentences for the user
    figures: dict[str, float]  # the same, for scripts


class Network(Block):
    """One subclass a family."""

    models: ClassVar[tuple[str, ...]]
    Options: ClassVar[type[Settings]] = Settings  # the architecture's: `options.*` in a config
    LossSettings: ClassVar[type[Settings]] = Settings  # `loss.*` in a config
    letterbox: ClassVar[bool] = True  # otherwise images are stretched
    classifies: ClassVar[bool] = False  # scored by top-1 and top-5, not by AP
    evaluation_iou: ClassVar[float] = 0.7  # NMS thresholds
    prediction_iou: ClassVar[float] = 0.45
    prediction_score: ClassVar[float] = 0.25

    stride: int  # both sides of an image must be a multiple of it
    hub_trunk: str | None = None  # where ImageNet weights for the trunk come from

    def __init__(self, spec: ModelSpec) -> None:
        """Build with blank weights."""

    def __call__(self, images: Float[Array, "n h w 3"], key: PRNGKeyArray | None = None) -> Any:
        """Raw outputs for RGB in 0..255, computed in the images' dtype. Training passes a key, for dropout."""
        raise NotImplementedError

    def loss(self, outputs: Any, objects: Objects, settings: Any) -> Terms:
        """Weighted float32 terms, whose sum is the loss of an average image of the batch."""
        raise NotImplementedError

    def decode(self, outputs: Any) -> Candidates:
        """In float32."""
        raise NotImplementedError

    def check_size(self, size: Size) -> None:
        if any(side % self.stride for side in size):
            fitting = "x".join(str(max(round(side / self.stride), 1) * self.stride) for side in size)
            raise UserError(f"size {size[0]}x{size[1]} is not a multiple of {self.stride}; try --size {fitting}")

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        """Look at each training image's boxes, in the pixels of an input of `size`."""
        return Diagnosis({}, [], {})

    def class_columns(self) -> dict[str, Int[np.ndarray, "c _k"]]:
        """For each array whose last axis depends on the classes: the columns that belong to each class."""
        return {}
