"""Pixels from files and arrays."""

import io
import os
import zlib
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data.decoding import decode, pillow_pixels
from yolojax.data.headers import JPEG_START, PNG_START, Header, read_header
from yolojax.data.tones import eight_bit_rgb

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
    | {".heic", ".heif", ".hif"}
    | {".pam", ".pbm", ".pfm", ".pgm", ".pnm", ".ppm"}
)
MAX_IMAGE_BYTES = 2**30

_STAMP_BYTES = 4096
_KEPT_ENCODED = ("JPEG", "PNG", "PPM", "TIFF")


class ImageFile:
    """An image on a disk or in a bucket. Its pixels are not kept in memory."""

    __slots__ = ("_stamp", "path")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._stamp: str | None = None

    def __repr__(self) -> str:
        return f"ImageFile({self.path!r})"

    def header(self) -> Header:
        with self._opened() as file:
            header = read_header(file, self.path)
            self._stamp = _stamp_of_ends(file)  # while the file is open: in a bucket, opening costs requests
            return header

    def size(self) -> tuple[int, int]:
        """Upright height and width."""
        return self.header().upright

    def read(self, at_least: tuple[int, int] | None = None) -> UInt8[np.ndarray, "h w 3"]:
        encoded = self._encoded()
        return decode(encoded, read_header(io.BytesIO(encoded), self.path), self.path, at_least)

    def stamp(self) -> str:
        """Changes with the file's contents, as they were when its header was last read."""
        if not self._stamp:
            with self._opened() as file:
                self._stamp = _stamp_of_ends(file) or f"{files.length(file)}:{zlib.crc32(file.read())}"
        return self._stamp

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        return files.opened(self.path)

    def _encoded(self) -> bytes:
        return files.read_bytes(self.path, MAX_IMAGE_BYTES)


class _ImageBytes(ImageFile):
    """A file's contents in memory. Its `path` only names it."""

    __slots__ = ("_contents",)

    def __init__(self, name: str, contents: bytes) -> None:
        super().__init__(name)
        self._contents = contents

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(self._contents)

    def _encoded(self) -> bytes:
        return self._contents


def _stamp_of_ends(file: IO[bytes]) -> str | None:
    """An edit shifts all that follows it in a JPEG or PNG, so their length and two ends stand for the whole."""
    length = files.length(file)
    start = file.read(_STAMP_BYTES)
    if not start.startswith((JPEG_START, PNG_START)):
        return None
    file.seek(max(length - _STAMP_BYTES, 0))
    return f"{length}:{zlib.crc32(start + file.read(_STAMP_BYTES))}"


class ImageArray:
    """An image in memory: grey or RGB, with or without alpha, of any depth."""

    __slots__ = ("pixels",)

    def __init__(self, array: np.ndarray) -> None:
        shaped = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))
        if not shaped or not np.can_cast(array.dtype, np.float64):
            wanted = "numbers of shape (height, width), or (height, width, channels) with up to 4 channels"
            raise UserError(f"an image must be {wanted}, not {array.dtype} {array.shape}")
        self.pixels = eight_bit_rgb(array)

    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def read(self, at_least: tuple[int, int] | None = None) -> UInt8[np.ndarray, "h w 3"]:
        return self.pixels

    def stamp(self) -> str:
        return f"{self.size()}:{zlib.crc32(self.pixels.data)}"


def is_one_image(thing: object) -> bool:
    """As opposed to a batch of images, or any other iterable of them."""
    if isinstance(thing, str | os.PathLike | Image.Image | ImageFile | ImageArray):
        return True
    return hasattr(thing, "__array__") and np.ndim(thing) in (2, 3)  # type: ignore[arg-type]


def picture_of(image: Any) -> ImageFile | ImageArray:
    """From a path, a NumPy or JAX array, or a Pillow image. Pixels are copied, so the caller may reuse its own."""
    if isinstance(image, ImageFile | ImageArray):
        return image
    if isinstance(image, str | os.PathLike):
        return ImageFile(image)
    if isinstance(image, Image.Image):
        return _of_pillow(image)
    if not hasattr(image, "__array__"):
        raise UserError(f"an image is a path, an array or a Pillow image, not {type(image).__name__}")
    return ImageArray(np.asarray(image).copy())


def _of_pillow(image: Any) -> ImageFile | ImageArray:
    name = os.fsdecode(getattr(image, "filename", "")) or "the Pillow image"
    try:
        # Until it is loaded it is just its file, which Pillow would decode otherwise, and in colour to 8 bits only.
        untouched = image.format in _KEPT_ENCODED and image.tile and image.fp and not image.decoderconfig
        if untouched and not getattr(image, "is_animated", False):
            image.fp.seek(0)
            return _ImageBytes(name, image.fp.read())
        return ImageArray(pillow_pixels(image))
    except (OSError, ValueError, AssertionError) as error:  # Pillow asserts that a file is still open
        raise BadFile(name, f"is closed or broken, and cannot be decoded ({error})") from None
