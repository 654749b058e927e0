"""Fitting an image into a network's input, by letterbox or by stretching, and mapping boxes there and back."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from yolojax.data.dataset import Picture

GREY = 114
TRIMMED_SHARES = (0.6, 0.75, 1)  # of a side, for 16:9 and 4:3. Few, since each shape costs a compilation.


class Letterbox(NamedTuple):
    """Where an image lies in the input. Pairs are height and width, or top and left."""

    original: tuple[int, int]
    scaled: tuple[int, int]
    size: tuple[int, int]

    @classmethod
    def of(cls, original: tuple[int, int], size: tuple[int, int], letterbox: bool) -> Letterbox:
        if not letterbox:
            return cls(original, size, size)
        ratio = min(size[0] / original[0], size[1] / original[1])
        return cls(original, (max(round(original[0] * ratio), 1), max(round(original[1] * ratio), 1)), size)

    def trimmed(self, stride: int) -> Letterbox:
        """The image at the same scale, with less padding."""

        def enough(needed: int, side: int) -> int:
            lengths = (math.ceil(share * side / stride) * stride for share in TRIMMED_SHARES)
            return next(length for length in lengths if length >= needed)

        return self._replace(size=(enough(self.scaled[0], self.size[0]), enough(self.scaled[1], self.size[1])))

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The image's box in the input: centred, with the padding before it rounded down."""
        top, left = (self.size[0] - self.scaled[0]) // 2, (self.size[1] - self.scaled[1]) // 2
        return left, top, left + self.scaled[1], top + self.scaled[0]

    def pixels(self, picture: Picture, rough: bool = False) -> UInt8[np.ndarray, "h w 3"]:
        canvas = np.empty((*self.size, 3), np.uint8)
        self.draw(picture, canvas, rough)
        return canvas

    def draw(self, picture: Picture, canvas: UInt8[np.ndarray, "h w 3"], rough: bool = False) -> None:
        """`rough` lets a JPEG shrink while it is decoded: that is faster, but not quite what its array would give."""
        image = picture.read(at_least=self.scaled if rough else None)
        height, width = self.scaled
        # Published weights were trained on plain bilinear resizing, which skips pixels beyond a factor of 2.
        halvings = (min(image.shape[0] // height, image.shape[1] // width, 1 << 16) or 1).bit_length() - 1
        if halvings:
            image = cv2.resize(image, None, fx=0.5**halvings, fy=0.5**halvings, interpolation=cv2.INTER_AREA)
        if image.shape[:2] != self.scaled:
            image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
        left, top, right, bottom = self.frame
        canvas[:top] = canvas[bottom:] = canvas[:, :left] = canvas[:, right:] = GREY
        canvas[top:bottom, left:right] = image

    def to_input(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        return (boxes * self._scale + self.frame[:2] * 2).astype(np.float32)

    def to_original(self, boxes: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 4"]:
        return np.clip((boxes - self.frame[:2] * 2) / self._scale, 0, self.original[::-1] * 2).astype(np.float32)

    @property
    def _scale(self) -> tuple[float, ...]:
        return (self.scaled[1] / self.original[1], self.scaled[0] / self.original[0]) * 2
