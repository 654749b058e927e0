"""A network at work on images."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import PIL.Image
from jaxtyping import UInt8
from numpy.typing import ArrayLike
from pydantic import PositiveInt, model_validator

from yolojax.base.errors import UserError
from yolojax.base.names import matching_classes, some
from yolojax.base.settings import Settings, Share, Size, is_one_side
from yolojax.base.threads import map_ahead
from yolojax.data.images import ImageArray, ImageFile, is_one_image, picture_of
from yolojax.data.letterbox import Letterbox
from yolojax.inference.backends import Backend
from yolojax.inference.engine import Engine, Fitted, Thresholds
from yolojax.models.network import Network
from yolojax.objects import Detections

Classes = str | int | Iterable[str | int] | None
Image = str | os.PathLike[str] | ArrayLike | PIL.Image.Image | ImageFile | ImageArray


@dataclass(frozen=True)
class Found(Detections):
    """What was found in one image, best first. `found[mask]` selects from every field.

    Attributes:
        boxes: x1, y1, x2, y2 in the pixels of the upright original.
        scores: In 0..1.
        labels: Indices into `classes`.
    """

    classes: tuple[str, ...]
    picture: ImageFile | ImageArray
    masks = keypoints = corners = track_ids = None  # a detector of boxes has none

    @property
    def names(self) -> list[str]:
        """The class of each box."""
        return [self.classes[label] for label in self.labels]

    def draw(self) -> UInt8[np.ndarray, "h w 3"]:
        """The image in RGB, with its boxes."""
        from yolojax.plots.draw import draw

        return draw(self.picture.read(), self.boxes, self.labels, self.classes, self.scores)


class Options(Settings):
    size: Size | None = None
    exact_size: bool = True
    score: Share | None = None
    iou: Share | None = None
    limit: PositiveInt = 300
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    backend: Literal["auto", "jax", "onnx"] = "auto"

    @model_validator(mode="before")
    @classmethod
    def _note_the_kind_of_size(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"exact_size": not is_one_side(values.get("size"))}


class Predictor:
    """The calls take `score`, the least that a box needs, and `classes`, the names or indices of those to keep."""

    def __init__(self, network: Network, options: Options, backend: Backend) -> None:
        """`network` is folded."""
        head, self.network = network.head, network
        self.spec = replace(head.spec, size=options.size, exact_size=options.exact_size) if options.size else head.spec
        self.classes, self.size = self.spec.classes, self.spec.size
        network.check_size(self.size)
        score = head.prediction_score if options.score is None else options.score
        iou = head.prediction_iou if options.iou is None else options.iou
        self.thresholds = Thresholds(score, iou, limit=options.limit)
        self.engine = Engine(network, backend)

    def __call__(
        self, images: Image | Iterable[Image], *, score: float | None = None, classes: Classes = None
    ) -> list[Found]:
        """A result for each path, array or Pillow image. A lone image gives a list of one."""
        pictures = _pictures(images)
        first = list(itertools.islice(pictures, 2))
        if len(first) == 1:
            return [self.one(first[0], score=score, classes=classes)]
        return list(self.stream(itertools.chain(first, pictures), score=score, classes=classes))

    def one(self, image: Image, *, score: float | None = None, classes: Classes = None) -> Found:
        """The result for one image, with the least delay."""
        picture, fitted = self._fitted(picture_of(image))
        return self._found(self.engine.detect_one(fitted, self._thresholds(score, classes)), picture)

    def stream(
        self, images: Image | Iterable[Image], *, score: float | None = None, classes: Classes = None
    ) -> Iterator[Found]:
        """The results one by one, in order and in bounded memory, while later images are decoded."""
        batch, thresholds = self.engine.batch_size(self.size), self._thresholds(score, classes)
        pictures: collections.deque[ImageFile | ImageArray] = collections.deque()

        def for_engine() -> Iterator[Fitted]:
            for picture, fitted in map_ahead(self._fitted, _pictures(images), batch + 2):
                pictures.append(picture)
                yield fitted

        for (found,) in self.engine.detect(for_engine(), [thresholds], batch):
            yield self._found(found, pictures.popleft())

    def _thresholds(self, score: float | None, classes: Classes) -> Thresholds:
        own = self.thresholds
        own = own if score is None else own._replace(score=Options.parse({"score": score}).score or 0)
        if classes is None:
            return own
        wanted = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        labels = [matching_classes([each], self.classes)[0] if isinstance(each, str) else each for each in wanted]
        for each, label in zip(wanted, labels, strict=True):
            if label not in range(len(self.classes)):
                raise UserError(f"the model has no class {each!r}; its classes are {some(self.classes)}")
        return own._replace(labels=tuple(labels))

    def _fitted(self, picture: ImageFile | ImageArray) -> tuple[ImageFile | ImageArray, Fitted]:
        fit = Letterbox.of(picture.size(), self.size, self.network.head.letterbox)
        fit = fit.trimmed(self.network.stride) if self.spec.trims_padding else fit
        return picture, (fit, fit.pixels(picture))

    def _found(self, found: Detections, picture: ImageFile | ImageArray) -> Found:
        return Found(found.boxes, found.scores, found.labels, self.classes, picture)


def _pictures(images: Any) -> Iterator[ImageFile | ImageArray]:
    """Each is taken before the next is asked for, since a camera's generator may reuse its frame."""
    return map(picture_of, [images] if is_one_image(images) or not isinstance(images, Iterable) else images)
