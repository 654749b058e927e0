"""TIFF, as microscopes, satellites and thermal cameras write it: deep, in planes, or with further bands."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from jaxtyping import Num

from yolojax.base.errors import BadFile

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # PhotometricInterpretation
_PREMULTIPLIED, _STRAIGHT = 1, 2  # ExtraSamples
_ADVICE = "save the one or three that matter as a grey or RGB image"


def layout(file: IO[bytes], name: str) -> tuple[tuple[int, int], int]:
    """The stored height and width, and the EXIF orientation. Refuses what is not one picture."""
    with _pages(file, name) as pages:
        page = pages.first
        bands, size = page.samplesperpixel, (int(page.imagelength), int(page.imagewidth))
        if page.is_dng or page.dtype is None or page.dtype.kind == "c":
            raise BadFile(name, "holds a sensor's raw data; develop it into a grey or RGB image")
        if bands not in (1, 3, 4) and not (bands == 2 and _alpha(page)):
            raise BadFile(name, f"has {bands} bands; {_ADVICE}")
        if bands == 1 and page.bitspersample > 1:  # pages in colour, or of a fax, are a document's
            planes = sum(other.shape == page.shape and not other.is_mask for other in pages) * page.imagedepth
            if planes > 1:
                raise BadFile(name, f"has {planes} channels or slices, stored as pages; {_ADVICE}")
        return size, _orientation(page)


def samples(file: IO[bytes], name: str) -> tuple[Num[np.ndarray, "h w bands"], int] | None:
    """Grey or RGB and perhaps alpha, and the orientation. None for an ordinary TIFF, which OpenCV decodes rightly."""
    with _pages(file, name) as pages:
        page = pages.first
        colours = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3}.get(page.photometric)
        if colours is None or (page.samplesperpixel == colours and page.dtype in (np.uint8, bool)):
            return None
        bands = page.asarray(maxworkers=1)
        bands = np.moveaxis(bands, page.axes.index("S"), -1) if "S" in page.axes else bands[..., None]
        colour = bands[..., : 3 if bands.shape[2] > 2 else 1]
        if page.photometric == _WHITE_IS_ZERO:
            colour[:] = ~colour if bands.dtype.kind in "ui" else 1 - colour
        if bands.shape[2] in (1, 3) or not _alpha(page) or not is_transparency(bands[..., -1]):
            return colour, _orientation(page)
        if _alpha(page) == _PREMULTIPLIED:
            opaque = _opaque(bands)
            colour[:] = np.minimum(colour * (opaque / np.maximum(bands[..., -1:], 1e-6, dtype=np.float32)), opaque)
        return bands, _orientation(page)


def is_transparency(band: Num[np.ndarray, "h w"]) -> bool:
    """Unless told otherwise, writers declare any fourth band as alpha. Real alpha is mostly clear or opaque."""
    return bool(np.mean((band == 0) | (band == _opaque(band))) > 1 / 2)


def _opaque(band: np.ndarray) -> int:
    return np.iinfo(band.dtype).max if band.dtype.kind in "ui" else 1


def _alpha(page: Any) -> int | None:
    return next((kind for kind in page.extrasamples[-1:] if kind in (_PREMULTIPLIED, _STRAIGHT)), None)


def _orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))


@contextlib.contextmanager
def _pages(file: IO[bytes], name: str) -> Iterator[Any]:
    import tifffile

    file.seek(0)
    try:
        with tifffile.TiffFile(file, name="image.tif") as tiff:
            yield tiff.pages
    except BadFile, OSError:
        raise
    except Exception:  # each codec has its own, and a broken tag gives any kind
        raise BadFile(name, "the image is broken or truncated") from None
