"""labelme: a JSON file an image, which may hold the image too."""

import base64
import binascii
import contextlib
import functools
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from math import dist
from typing import IO, Any

from yolojax.base import buckets, files
from yolojax.base.documents import Contents
from yolojax.base.errors import BadFile
from yolojax.data.formats import sidecars
from yolojax.data.formats.annotation import Annotation, rows_of, stated_size
from yolojax.data.formats.catalogue import Catalogue
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.rows import Object, bounds, ellipse, label_of, numbers, polygon
from yolojax.data.images import MAX_IMAGE_BYTES, ImageFile

MARK = re.compile(rb'"shapes"\s*:\s*\[')

_IMAGE_DATA = re.compile(rb'"imageData"\s*:\s*"[^"]*"')
_IMAGE_START = re.compile(rb'"imageData"\s*:\s*"[^"\\]')
_HEAD_BYTES, _TAIL_BYTES = 2**15, 2**12
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_IGNORED = ("__ignore__", "_background_")


def catalogue(folder: Folder, paths: Sequence[str]) -> Catalogue:
    return sidecars.catalogue(folder, paths, _annotation, lambda path: True)


def _annotation(folder: Folder, path: str) -> Annotation:
    content, span = _skimmed(path) or (_document(folder.contents, path), None)
    if not isinstance(content, dict) or not isinstance(shapes := content.get("shapes"), list):
        raise BadFile(path, "is not labelme JSON, which has a list of 'shapes'")
    rows = rows_of(shapes, _object, path, "shape")
    return Annotation(
        path,
        rows if isinstance(rows, BadFile) else _with_groups_joined(shapes, rows),
        str(content.get("imagePath") or ""),
        stated_size(content.get("imageHeight"), content.get("imageWidth")),
        embedded=_EmbeddedImage(path, span) if content.get("imageData") else None,
    )


def _skimmed(path: str) -> tuple[Any, range | None] | None:
    """A large file from its two ends alone, if all that lies between them is its image; and where that lies."""
    if files.is_remote(path) or not os.path.isfile(path) or os.path.getsize(path) < 2 * _TAIL_BYTES:  # noqa: PTH113, PTH202
        return None
    with files.opened(path) as file:
        head = file.read(_HEAD_BYTES)
        tail_start = file.seek(-_TAIL_BYTES, os.SEEK_END)
        data, quote, rest = file.read(_TAIL_BYTES).partition(b'"')
    if not (start := _IMAGE_START.search(head)) or len(data) < _TAIL_BYTES / 2:
        return None
    span = range(start.end() - 1, tail_start + len(data))
    if span and head.find(b'"', span.start, span.stop) < 0:
        # Some writers escape slashes or break lines, and then a byte's place in the image is not known from the text.
        plain = len(span) % 4 == 0 and b"\\" not in data and head.find(b"\\", span.start, span.stop) < 0
        with contextlib.suppress(ValueError, RecursionError):  # reading the whole file will name any fault
            return json.loads(head[: start.end()] + quote + rest), span if plain else None
    return None


def _document(contents: Contents, path: str) -> Any:
    """The limit on an image's labels does not count the image itself, which a phone's photo would exceed."""
    try:
        return contents.json(path)
    except BadFile:
        content = contents.whole(path, MAX_IMAGE_BYTES)
        if len(_IMAGE_DATA.sub(b"", content, count=1)) > files.MAX_LABEL_BYTES:
            raise
    return contents.json(path, MAX_IMAGE_BYTES)


def _object(shape: dict[str, Any]) -> Object | None:
    label, kind = label_of(shape["label"]), str(shape.get("shape_type")).strip().lower()
    if kind in _WITHOUT_AREA or label in _IGNORED:
        return None
    if set(map(len, shape["points"])) != {2}:
        raise ValueError("its 'points' must be pairs of x and y")
    points = numbers([value for point in shape["points"] for value in point])
    if kind == "circle":
        if len(points) != 4:
            raise ValueError("a circle needs two points: its centre, and one on its rim")
        radius = dist(points[:2], points[2:])
        return ellipse(points[0], points[1], radius, radius, label)
    difficult = shape.get("difficult") is True
    if kind in ("rectangle", "mask"):
        return Object(bounds(points), label, difficult)
    return polygon(points, label, difficult)


def _with_groups_joined(shapes: Sequence[dict[str, Any]], rows: Sequence[Object | None]) -> list[Object | None]:
    """Outlines of one class and one `group_id` are the visible parts of one object."""
    joined: dict[object, Object | None] = {}
    for index, (shape, row) in enumerate(zip(shapes, rows, strict=True)):
        if not (row and row.outlines and shape.get("group_id") is not None):
            joined[index] = row
        elif first := joined.get(group := (row.label, str(shape["group_id"]))):
            outlines = first.outlines + row.outlines
            joined[group] = first._replace(box=bounds(first.box + row.box), outlines=outlines)
        else:
            joined[group] = row
    return list(joined.values())


class _EmbeddedImage(ImageFile):
    """Stays in its JSON file until it is read."""

    __slots__ = ("_span",)

    def __init__(self, path: str, span: range | None) -> None:
        super().__init__(path)
        self._span = span

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if self._span is None:
            yield io.BytesIO(self._encoded())
            return
        with files.opened(self.path) as file:
            file.seek(self._span.stop - 2)
            size = len(self._span) // 4 * 3 - file.read(2).count(b"=")
            decoded: Any = buckets.LazyFile(size, functools.partial(self._between, file, self._span))
            yield io.BufferedReader(decoded, _TAIL_BYTES)

    def _between(self, file: IO[bytes], span: range, start: int, stop: int) -> bytes:
        """Decodes only the groups of four characters that hold these bytes. `span` has nothing but whole groups."""
        characters = span[start // 3 * 4 : (stop + 2) // 3 * 4]
        file.seek(characters.start)
        try:
            return binascii.a2b_base64(file.read(len(characters)))[start % 3 : stop - start // 3 * 3]
        except binascii.Error:
            raise self._not_base64() from None

    def _encoded(self) -> bytes:
        try:
            return base64.b64decode(_document(Contents(), self.path)["imageData"])
        except KeyError, TypeError, ValueError:
            raise self._not_base64() from None

    def _not_base64(self) -> BadFile:
        return BadFile(self.path, "its 'imageData' is not an image in Base64")
