"""What every head is given, and what it supplies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from yolojax.base.errors import UserError
from yolojax.base.settings import Settings, Size
from yolojax.losses import Terms
from yolojax.nn.layers import Block
from yolojax.nn.ops import Map
from yolojax.objects import Objects


@dataclass(frozen=True)
class ModelSpec:
    """All that it takes to build a network. It is stored beside the weights."""

    name: str
    size: Size  # height and width
    classes: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)  # the `options.*` settings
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
    """What a head makes of a data set."""

    options: dict[str, Any]  # those it fitted, such as anchors
    notes: list[str]  # sentences for the user
    figures: dict[str, float]  # the same, for scripts


class Head(Block):
    """The part of a network that predicts.

    Args:
        spec: Gives the classes, the input size and the head's options.
        widths: The channels of each of the body's maps, finest first.
        strides: How many pixels of the image lie between two cells of each map.
    """

    Options: ClassVar[type[Settings]] = Settings  # `options.*` in a config
    LossSettings: ClassVar[type[Settings]] = Settings  # `loss.*` in a config
    letterbox: ClassVar[bool] = True  # otherwise images are stretched
    classifies: ClassVar[bool] = False  # scored by top-1 and top-5, not by AP
    evaluation_iou: ClassVar[float] = 0.7  # NMS thresholds
    prediction_iou: ClassVar[float] = 0.45
    prediction_score: ClassVar[float] = 0.25
    takes_any_size = True

    def __init__(self, spec: ModelSpec, widths: Sequence[int], strides: Sequence[int]) -> None:
        if len(widths) != len(strides):
            raise UserError(f"{spec.name}: its head was given {len(widths)} widths but {len(strides)} strides")
        self.widths, self.strides, self.classes = tuple(widths), tuple(strides), len(spec.classes)
        self.spec = spec
        own = {key: value for key, value in spec.options.items() if key in self.Options.model_fields}
        self.options: Any = self.Options.parse(own, "options")

    def __call__(self, maps: Sequence[Map], key: PRNGKeyArray | None = None) -> Any:
        raise NotImplementedError

    def loss(self, outputs: Any, objects: Objects, settings: Any) -> Terms:
        raise NotImplementedError

    def decode(self, outputs: Any) -> Candidates:
        raise NotImplementedError

    def diagnose(self, boxes: list[Float[np.ndarray, "_m 4"]], size: Size) -> Diagnosis:
        """Look at each training image's boxes, in the pixels of an input of `size`."""
        return Diagnosis({}, [], {})

    def class_columns(self) -> list[tuple[nnx.Param, Int[np.ndarray, "c _k"]]]:
        """Each parameter whose last axis depends on the classes, with the columns that belong to each class."""
        return []
