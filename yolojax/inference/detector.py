"""`yolojax.load`, and what it returns."""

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

from yolojax.base import compilation_cache
from yolojax.base.settings import Settings, Share, Size, is_one_side
from yolojax.base.threads import map_ahead
from yolojax.data.images import ImageArray, ImageFile, is_one_image, picture_of
from yolojax.data.letterbox import Letterbox
from yolojax.inference.engine import Engine, Fitted, Thresholds
from yolojax.objects import Detections
from yolojax.weights.reading import inference_network, read_weights
from yolojax.weights.stored import Weights

Image = str | os.PathLike[str] | ArrayLike | PIL.Image.Image | ImageFile | ImageArray


@dataclass(frozen=True)
class Found(Detections):
    classes: tuple[str, ...]
    picture: ImageFile | ImageArray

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

    @model_validator(mode="before")
    @classmethod
    def _note_the_kind_of_size(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"exact_size": not is_one_side(values.get("size"))}


class Detector:
    def __init__(self, weights: Weights, options: Options) -> None:
        self.spec = (
            replace(weights.spec, size=options.size, exact_size=options.exact_size) if options.size else weights.spec
        )
        self.classes, self.size = self.spec.classes, self.spec.size
        self.network = network = inference_network(weights)
        network.check_size(self.size)
        score = network.head.prediction_score if options.score is None else options.score
        iou = network.head.prediction_iou if options.iou is None else options.iou
        self.thresholds = Thresholds(score, iou, limit=options.limit)
        compilation_cache.enable()
        self.engine = Engine(network, options.precision)

    def __call__(self, images: Image | Iterable[Image]) -> list[Found]:
        """One result for each path, array or Pillow image."""
        pictures = _pictures(images)
        first = list(itertools.islice(pictures, 2))
        return [self.one(first[0])] if len(first) == 1 else list(self.stream(itertools.chain(first, pictures)))

    def one(self, image: Image) -> Found:
        """With the least delay."""
        picture, fitted = self._fitted(picture_of(image))
        return self._found(self.engine.detect_one(fitted, self.thresholds), picture)

    def stream(self, images: Image | Iterable[Image]) -> Iterator[Found]:
        """In order and in bounded memory, while later images are decoded."""
        batch = self.engine.batch_size(self.size)
        pictures: collections.deque[ImageFile | ImageArray] = collections.deque()

        def for_engine() -> Iterator[Fitted]:
            for picture, fitted in map_ahead(self._fitted, _pictures(images), batch + 2):
                pictures.append(picture)
                yield fitted

        for (found,) in self.engine.detect(for_engine(), [self.thresholds], batch):
            yield self._found(found, pictures.popleft())

    def _fitted(self, picture: ImageFile | ImageArray) -> tuple[ImageFile | ImageArray, Fitted]:
        fit = Letterbox.of(picture.size(), self.size, self.network.head.letterbox)
        fit = fit.trimmed(self.network.stride) if self.spec.trims_padding else fit
        return picture, (fit, fit.pixels(picture))

    def _found(self, found: Detections, picture: ImageFile | ImageArray) -> Found:
        return Found(found.boxes, found.scores, found.labels, self.classes, picture)


def _pictures(images: Any) -> Iterator[ImageFile | ImageArray]:
    """Each is taken before the next is asked for, since a camera's generator may reuse its frame."""
    return map(picture_of, [images] if is_one_image(images) or not isinstance(images, Iterable) else images)


def load(
    weights: str | os.PathLike[str],
    *,
    size: int | str | tuple[int, int] | None = None,
    score: float | None = None,
    iou: float | None = None,
    limit: int = 300,
    precision: str = "auto",
    model: str | None = None,
) -> Detector:
    """A detector from a run folder or a weight file. What is left as None follows the file and its family.

    A `size` of one side leaves needless padding off each image, and a height and width are exactly the input. `score`
    is the least that a box needs, `iou` the NMS threshold, `limit` the most boxes an image, and `model` the name that
    a Darknet file lacks.
    """
    options = Options.parse({"size": size, "score": score, "iou": iou, "limit": limit, "precision": precision})
    return Detector(read_weights(weights, model), options)
