"""From an image file's bytes, or a Pillow image, to upright 8-bit RGB."""

import io

import cv2
import numpy as np
from jaxtyping import Num, UInt8
from PIL import Image

from yolojax.base.errors import BadFile
from yolojax.data import netpbm, tiff
from yolojax.data.headers import EXIF_TURNS, JPEG_START, Header, Turn, pillow_image, turn_of
from yolojax.data.tones import eight_bit_rgb

_AS_RGB = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
# The flags named for greyscale set the factor alone.
_REDUCED = {8: cv2.IMREAD_REDUCED_GRAYSCALE_8, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2}
_PNG_DEPTH = 24  # the byte that gives it


def decode(
    encoded: bytes, header: Header, name: str, at_least: tuple[int, int] | None = None
) -> UInt8[np.ndarray, "h w 3"]:
    """RGB, turned as `header` says. A JPEG is shrunk by 2, 4 or 8 while it is decoded, if `at_least` allows."""
    try:
        if encoded.startswith(JPEG_START):
            pixels = _by_opencv(encoded, _AS_RGB | _reduction(header.upright, at_least or header.upright))
        else:
            pixels = eight_bit_rgb(_samples(encoded, name))
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError, cv2.error):
        raise BadFile(name, "the image is broken or truncated, and cannot be decoded") from None
    return turned(pixels, header.turn)


def pillow_pixels(image: Image.Image) -> UInt8[np.ndarray, "h w 3"]:
    """In any mode and orientation."""
    samples = _pillow_samples(image)  # first, since loading a TIFF turns it and removes the tag
    return turned(eight_bit_rgb(samples), turn_of(image.getexif))


def turned(pixels: Num[np.ndarray, "a b c"], turn: Turn) -> Num[np.ndarray, "h w c"]:
    pixels = cv2.transpose(pixels) if turn.transpose else pixels
    pixels = cv2.flip(pixels, 1) if turn.flip_x else pixels
    return cv2.flip(pixels, 0) if turn.flip_y else pixels


def _reduction(size: tuple[int, int], at_least: tuple[int, int]) -> int:
    spare = min(side // max(wanted, 1) for side, wanted in zip(size, at_least, strict=True))
    return next((flag for factor, flag in _REDUCED.items() if factor <= spare), 0)


def _samples(encoded: bytes, name: str) -> Num[np.ndarray, "h w *bands"]:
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


def _by_opencv(encoded: bytes, flags: int) -> Num[np.ndarray, "h w *bands"]:
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
    if pixels is None:
        raise ValueError("OpenCV cannot decode it")
    return pixels


def _unchanged_by_opencv(encoded: bytes) -> Num[np.ndarray, "h w *bands"]:
    samples = _by_opencv(encoded, cv2.IMREAD_UNCHANGED)
    if samples.ndim == 2:
        return samples
    return cv2.cvtColor(samples, cv2.COLOR_BGR2RGB if samples.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)


def _pillow_samples(image: Image.Image) -> Num[np.ndarray, "h w *bands"]:
    if _is_deep(image):
        samples = np.asarray(image)
        return _with_colour_key(samples.astype(samples.dtype.newbyteorder("=")), image)
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    samples = np.array((image.convert("LA") if image.mode == "La" else image).convert("RGBA"))
    return samples[..., :3] if image.format == "TIFF" and not tiff.is_transparency(samples[..., 3]) else samples


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _with_colour_key(samples: Num[np.ndarray, "h w *bands"], image: Image.Image) -> Num[np.ndarray, "h w *bands"]:
    """A deep grey PNG may declare one level transparent, which neither library acts on."""
    key = image.info.get("transparency")
    if samples.ndim == 3 or not isinstance(key, int):
        return samples
    return np.dstack([samples, (samples != key).astype(samples.dtype)])
