"""What an image file says of itself, found without decoding it."""

import os
import struct
from typing import IO, NamedTuple

from PIL import Image

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data import netpbm, tiff

MAX_PIXELS = 150_000_000
JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG"
FORMATS = "JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP, GIF, JPEG 2000 or PPM"

_PILLOW_FORMATS = ("PNG", "BMP", "WEBP", "GIF", "AVIF", "JPEG2000")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_END_BYTES = 4096
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF_MARKER, _SCAN_MARKER = 0xE1, 0xDA
_ORIENTATION_TAG = 0x0112
_TRUNCATED = "the image is truncated"
_TOO_LARGE = f"the image has more than the limit of {MAX_PIXELS:,} pixels"


class NotAnImage(BadFile):
    """In no format that is read as an image."""


class NeedsExtra(BadFile):
    """Sound, for all that is known, but its decoder is not installed."""


class Turn(NamedTuple):
    """What sets a stored image upright, in this order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


EXIF_TURNS = {
    2: Turn(flip_x=True),
    3: Turn(flip_x=True, flip_y=True),
    4: Turn(flip_y=True),
    5: Turn(transpose=True),
    6: Turn(transpose=True, flip_x=True),
    7: Turn(transpose=True, flip_x=True, flip_y=True),
    8: Turn(transpose=True, flip_y=True),
}


class Header(NamedTuple):
    stored: tuple[int, int]  # height and width
    turn: Turn = Turn()
    animated: bool = False

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.turn.transpose else self.stored


def read_header(file: IO[bytes], name: str) -> Header:
    """Refuses what is no image, is too large, or lacks its end."""
    header = _jpeg_header(file, name) if file.read(2) == JPEG_START else _other_header(file, name)
    height, width = header.stored
    if not height or not width:
        raise BadFile(name, "the image is broken: its header gives no size")
    if height * width > MAX_PIXELS:
        raise BadFile(name, _TOO_LARGE)
    return header


def _jpeg_header(file: IO[bytes], name: str) -> Header:
    """Walks the segments before the pixels. Pillow takes several times as long, which large data sets would feel."""
    size, exif = (0, 0), b""
    try:
        while True:
            lead, marker, length = struct.unpack(">BBH", file.read(4))
            if lead != 0xFF or marker in (0x00, 0xFF):  # padding between segments
                file.seek(-3, os.SEEK_CUR)
                continue
            if marker == _SCAN_MARKER:
                break
            segment = file.read(max(length - 2, 0))
            if marker in _FRAME_MARKERS:
                size = struct.unpack_from(">HH", segment, 1)
            elif marker == _EXIF_MARKER and segment.startswith(b"Exif"):
                exif = exif or segment
    except struct.error:
        raise BadFile(name, _TRUNCATED) from None
    _require_end(file, b"\xff\xd9", name)  # from here on, so that a thumbnail's end does not count
    return Header(size, turn_of(exif))


def _other_header(file: IO[bytes], name: str) -> Header:
    file.seek(0)
    start = file.read(netpbm.HEADER_BYTES)
    if start.startswith(tiff.STARTS):
        size, orientation = tiff.layout(file, name)
        return Header(Header(size, EXIF_TURNS.get(orientation, Turn())).upright)  # its decoders turn it themselves
    if stated := netpbm.layout(start):
        if not 1 <= stated.bands <= 4:
            raise BadFile(name, f"has {stated.bands} bands; save it as a grey or RGB image")
        return Header(stated.size)
    image = pillow_image(file, name)
    if image.format == "PNG":
        _require_end(file, b"IEND\xaeB`\x82", name)
    return Header((image.height, image.width), turn_of(image.info.get("exif")), _is_animated(image))


def pillow_image(file: IO[bytes], name: str) -> Image.Image:
    """Not yet decoded."""
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    brands = start[8 : int.from_bytes(start[:4])] if start[4:8] == b"ftyp" else b""
    try:
        if any(brand in brands for brand in _HEIC_BRANDS):
            return _heic_image(file, name)
        return Image.open(file, formats=_PILLOW_FORMATS)
    except Image.DecompressionBombError:
        raise BadFile(name, _TOO_LARGE) from None
    except OSError, ValueError, RuntimeError, SyntaxError:
        cause = f"is broken, or not an image in {FORMATS}" if files.length(file) else "is empty"
        # FFmpeg would take the tiles of a broken HEIC for a video.
        raise (BadFile if b"mif1" in brands else NotAnImage)(name, cause) from None


def _heic_image(file: IO[bytes], name: str) -> Image.Image:
    """It comes upright. The library is an extra because its wheels hold an encoder under the GPL."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise NeedsExtra(name, "is HEIC, which is read after `pip install 'yolojax[heic]'`") from None
    return HeifImageFile(file)


def _is_animated(image: Image.Image) -> bool:
    try:
        return image.format != "HEIF" and getattr(image, "is_animated", False)  # a HEIC's further images are stills
    except OSError, ValueError, IndexError, struct.error, Image.DecompressionBombError:  # a GIF's broken second frame
        return False


def _require_end(file: IO[bytes], marker: bytes, name: str) -> None:
    """The marker is nearly always at the end or near it, but phones append videos and depth maps."""
    start = file.tell()
    file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, start))
    if file.read(_END_BYTES).rfind(marker) < 0:
        file.seek(start)
        if marker not in file.read():
            raise BadFile(name, _TRUNCATED)


def turn_of(source: Image.Image | bytes | None) -> Turn:
    """From an image's EXIF tags, or from the bytes that hold them."""
    if not source:
        return Turn()
    try:
        tags = source.getexif() if isinstance(source, Image.Image) else Image.Exif()
        if not isinstance(source, Image.Image):
            tags.load(source)
        return EXIF_TURNS.get(tags.get(_ORIENTATION_TAG, 1), Turn())
    except SyntaxError, ValueError, struct.error:  # viewers show such an image as it is stored
        return Turn()
