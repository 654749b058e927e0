"""Pixels from files, arrays and Pillow images, decoded to upright 8-bit RGB."""

import io
import os
import zlib
from contextlib import AbstractContextManager
from typing import IO, Any

import cv2
import numpy as np
from jaxtyping import Num
from PIL import Image

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data import netpbm, tiff
from yolojax.data.dataset import Pixels
from yolojax.data.headers import EXIF_TURNS, JPEG_START, PNG_START, Header, Turn, pillow_image, read_header, turn_of
from yolojax.data.tones import Bands, eight_bit_rgb

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
    | {".heic", ".heif", ".hif"}
    | {".pam", ".pbm", ".pfm", ".pgm", ".pnm", ".ppm"}
)
MAX_IMAGE_BYTES = 2**30

_STAMP_BYTES = 4096
_KEPT_ENCODED = ("JPEG", "PNG", "PPM", "TIFF")

_AS_RGB = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
# The flags named for greyscale set the factor alone.
_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
_PNG_DEPTH = 24  # the byte that gives it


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

    def read(self, at_least: tuple[int, int] | None = None) -> Pixels:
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

    def read(self, at_least: tuple[int, int] | None = None) -> Pixels:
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


def decode(encoded: bytes, header: Header, name: str, at_least: tuple[int, int] | None = None) -> Pixels:
    """RGB, turned as `header` says. A JPEG is shrunk by 2, 4 or 8 while it is decoded, if `at_least` allows."""
    try:
        if encoded.startswith(JPEG_START):
            pixels = _by_opencv(encoded, _AS_RGB | _reduction(header.upright, at_least or header.upright))
        else:
            pixels = eight_bit_rgb(_samples(encoded, name))
    except OSError, ValueError, EOFError, SyntaxError, RuntimeError, cv2.error:
        raise BadFile(name, "the image is broken or truncated, and cannot be decoded") from None
    return turned(pixels, header.turn)


def pillow_pixels(image: Image.Image) -> Pixels:
    """In any mode and orientation."""
    samples = _pillow_samples(image)  # first, since loading a TIFF turns it and removes the tag
    return turned(eight_bit_rgb(samples), turn_of(image))


def turned(pixels: Num[np.ndarray, "a b c"], turn: Turn) -> Num[np.ndarray, "h w c"]:
    pixels = cv2.transpose(pixels) if turn.transpose else pixels
    pixels = cv2.flip(pixels, 1) if turn.flip_x else pixels
    return cv2.flip(pixels, 0) if turn.flip_y else pixels


def _reduction(size: tuple[int, int], at_least: tuple[int, int]) -> int:
    spare = min(side // max(wanted, 1) for side, wanted in zip(size, at_least, strict=True))
    return next((flag for factor, flag in _REDUCED.items() if factor <= spare), 0)


def _samples(encoded: bytes, name: str) -> Bands:
    """OpenCV is quickest, and takes all that it gets right."""
    if encoded.startswith(tiff.STARTS):
        if unusual := tiff.samples(io.BytesIO(encoded), name):
            return turned(eight_bit_rgb(unusual[0]), EXIF_TURNS.get(unusual[1], Turn()))
        return _by_opencv(encoded, _AS_RGB)
    if stated := netpbm.layout(encoded[: netpbm.HEADER_BYTES]):
        return netpbm.samples(encoded, stated) if stated.white else _unchanged_by_opencv(encoded)
    image = pillow_image(io.BytesIO(encoded), name)
    if image.format == "PNG" and (encoded[_PNG_DEPTH] == 16 or image.mode == "RGBA"):  # Pillow's colour has 8 bits
        return _with_colour_key(_unchanged_by_opencv(encoded), image)
    if image.format == "HEIF" or image.has_transparency_data or _is_deep(image):
        return _pillow_samples(image)
    del image  # Pillow holds two canvases for a WebP, whose memory OpenCV can then use
    return _by_opencv(encoded, _AS_RGB)


def _by_opencv(encoded: bytes, flags: int) -> Bands:
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return pixels


def _unchanged_by_opencv(encoded: bytes) -> Bands:
    samples = _by_opencv(encoded, cv2.IMREAD_UNCHANGED)
    if samples.ndim == 2:
        return samples
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def _pillow_samples(image: Image.Image) -> Bands:
    if _is_deep(image):
        samples = np.asarray(image)
        return _with_colour_key(samples.astype(samples.dtype.newbyteorder("=")), image)
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    samples = np.array((image.convert("LA") if image.mode == "La" else image).convert("RGBA"))
    return samples[..., :3] if image.format == "TIFF" and not tiff.is_transparency(samples[..., 3]) else samples


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _with_colour_key(samples: Bands, image: Image.Image) -> Bands:
    """A deep grey PNG may declare one level transparent, which neither library acts on."""
    key = image.info.get("transparency")
    if samples.ndim == 3 or not isinstance(key, int):
        return samples
    return np.dstack([samples, (samples != key).astype(samples.dtype)])
