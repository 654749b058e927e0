"""Pixels from files and arrays."""

import io
import os
import zlib

import numpy as np
from jaxtyping import UInt8

from yolojax.data import files
from yolojax.data.headers import JPEG_START, PNG_START, Header, Turn, read_header
from yolojax.data.problems import BadFile
from yolojax.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
)
MAX_IMAGE_BYTES = 2**30

_STAMP_BYTES = 4096


class ImageFile:
    """An image on a disk or in a bucket. Nothing of it is kept in memory."""

    __slots__ = ("path",)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)

    def __repr__(self) -> str:
        return f"ImageFile({self.path!r})"

    def header(self) -> Header:
        with files.opened(self.path) as file:
            return read_header(file, self.path)

    def size(self) -> tuple[int, int]:
        """Upright height and width."""
        return self.header().upright

    def read(self, at_least: tuple[int, int] | None = None) -> UInt8[np.ndarray, "h w 3"]:
        encoded = files.read_bytes(self.path, MAX_IMAGE_BYTES)
        return decode(encoded, read_header(io.BytesIO(encoded), self.path), self.path, at_least)

    def stamp(self) -> str:
        """An edit shifts all that follows it in a JPEG or PNG, so their length and two ends stand for the whole."""
        with files.opened(self.path) as file:
            length = files.length(file)
            start = file.read(_STAMP_BYTES)
            if start.startswith((JPEG_START, PNG_START)):
                file.seek(max(length - _STAMP_BYTES, 0))
            return f"{length}:{zlib.crc32(start + file.read())}"


class ImageArray:
    """An image in memory: uint8 RGB, RGBA or grey."""

    __slots__ = ("pixels",)

    def __init__(self, array: np.ndarray) -> None:
        pixels = np.atleast_3d(array)
        if array.dtype != np.uint8 or array.ndim not in (2, 3) or pixels.shape[2] not in (1, 3, 4) or not array.size:
            raise UserError(f"an image must be uint8 of shape (height, width, 3), not {array.dtype} {array.shape}")
        self.pixels = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels[..., :3])

    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def read(self, at_least: tuple[int, int] | None = None) -> UInt8[np.ndarray, "h w 3"]:
        return self.pixels

    def stamp(self) -> str:
        return f"{self.size()}:{zlib.crc32(self.pixels.data)}"


def decode(
    encoded: bytes, header: Header, name: str, at_least: tuple[int, int] | None = None
) -> UInt8[np.ndarray, "h w 3"]:
    """RGB, turned as `header` says. A JPEG is shrunk by 2, 4 or 8 while it is decoded, if `at_least` allows."""
    import cv2

    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    if at_least and encoded.startswith(JPEG_START):
        # The flags named for greyscale set the factor alone.
        reduced = {
            8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
            4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
            2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
        }
        spare = min(side // max(wanted, 1) for side, wanted in zip(header.upright, at_least, strict=True))
        flags |= next((flag for factor, flag in reduced.items() if factor <= spare), 0)
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if pixels is None:
        raise BadFile(name, "the image is broken or truncated, and cannot be decoded")
    return _turned(pixels, header.turn)


def _turned(pixels: UInt8[np.ndarray, "a b 3"], turn: Turn) -> UInt8[np.ndarray, "h w 3"]:
    import cv2

    pixels = cv2.transpose(pixels) if turn.transpose else pixels
    pixels = cv2.flip(pixels, 1) if turn.flip_x else pixels
    return cv2.flip(pixels, 0) if turn.flip_y else pixels
