"""What an image file says of itself, found without decoding it."""

import os
import struct
from typing import IO, NamedTuple

from yolojax.data import files
from yolojax.data.problems import BadFile

MAX_PIXELS = 150_000_000
JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG"

_OTHER_FORMATS = ("PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF")
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF_MARKER, _SCAN_MARKER = 0xE1, 0xDA
_ORIENTATION_TAG = 0x0112
_TRUNCATED = "the image is truncated"
_TOO_LARGE = f"the image has more than the limit of {MAX_PIXELS:,} pixels"


class Turn(NamedTuple):
    """What sets a stored image upright, in this order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False


_EXIF_TURNS = {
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
    return Header(size, _turn(exif))


def _other_header(file: IO[bytes], name: str) -> Header:
    from PIL import Image

    try:
        image = Image.open(file, formats=_OTHER_FORMATS)
    except Image.DecompressionBombError:
        raise BadFile(name, _TOO_LARGE) from None
    except (OSError, ValueError, RuntimeError):
        cause = f"is broken, or not an image in JPEG, {', '.join(_OTHER_FORMATS)}" if files.length(file) else "is empty"
        raise BadFile(name, cause) from None
    if image.format == "PNG":
        _require_end(file, b"IEND\xaeB`\x82", name)
    # A TIFF keeps its orientation among its own tags, and both Pillow and OpenCV apply that themselves.
    return Header((image.height, image.width), _turn(image.info.get("exif", b"")))


def _require_end(file: IO[bytes], marker: bytes, name: str) -> None:
    """The marker is nearly always last, but phones append videos and depth maps."""
    start = file.tell()
    file.seek(-len(marker), os.SEEK_END)
    if file.read(len(marker)) != marker:
        file.seek(start)
        if marker not in file.read():
            raise BadFile(name, _TRUNCATED)


def _turn(exif: bytes) -> Turn:
    if not exif:
        return Turn()
    from PIL import Image

    tags = Image.Exif()
    try:
        tags.load(exif)
        return _EXIF_TURNS.get(tags.get(_ORIENTATION_TAG, 1), Turn())
    except (SyntaxError, ValueError, struct.error):  # viewers show such an image as it is stored
        return Turn()
