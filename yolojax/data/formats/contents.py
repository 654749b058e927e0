"""Reading label files. Recognising a format looks into them too, yet none is fetched from a bucket twice."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ErrorString

from yolojax.base import documents, files
from yolojax.base.errors import BadFile

_HEAD_BYTES = 8192


class Contents:
    """Keeps what came from a bucket."""

    def __init__(self) -> None:
        self._fetched: dict[str, bytes] = {}

    def whole(self, path: str, limit: int = files.MAX_LABEL_BYTES) -> bytes:
        content = self._fetched.get(path)
        if content is None or len(content) > limit:
            content = files.read_bytes(path, limit)
        if files.is_remote(path):
            self._fetched[path] = content
        return content

    def head(self, path: str) -> bytes:
        """Enough to tell the format by, or nothing if the file cannot be read."""
        try:
            if files.is_remote(path):
                return without_zeros(self.whole(path, files.MAX_INDEX_BYTES)[:_HEAD_BYTES])
            with files.opened(path) as file:
                return without_zeros(file.read(_HEAD_BYTES))
        except BadFile:
            return b""

    def first_lines(self, path: str) -> list[str]:
        lines = self.head(path).decode("utf-8-sig", "ignore").splitlines()
        return [line.strip() for line in lines if line.strip()][:20]

    def text(self, path: str, limit: int = files.MAX_LABEL_BYTES) -> str:
        return files.text_of(self.whole(path, limit), path)

    def lines(self, path: str, limit: int = files.MAX_LABEL_BYTES) -> list[tuple[int, str]]:
        """The lines that are not blank, stripped, each with its number."""
        lines = enumerate(map(str.strip, self.text(path, limit).splitlines()), start=1)
        return [(number, line) for number, line in lines if line]

    def json(self, path: str, limit: int = files.MAX_LABEL_BYTES, hook: Callable[[dict], Any] | None = None) -> Any:
        text = self.text(path, limit)
        self.forget(path)
        return documents.json_of(text, path, hook)

    def yaml(self, path: str) -> dict[Any, Any]:
        """Every value stays text."""
        return documents.yaml_of(self.whole(path), path, as_text=True)

    def forget(self, path: str) -> None:
        self._fetched.pop(path, None)


@contextlib.contextmanager
def parsing_xml(content: bytes, path: str) -> Iterator[None]:
    if b"<!ENTITY" in without_zeros(content):  # parsers that guard themselves take three times as long
        raise BadFile(path, "declares XML entities, which are never expanded")
    try:
        yield
    except ParseError as error:
        raise BadFile(path, f"is not valid XML: {ErrorString(error.code)}", error.position[0]) from None
    except (LookupError, ValueError):
        raise BadFile(path, "is in an encoding that cannot be read; save it as UTF-8") from None


def without_zeros(content: bytes) -> bytes:
    """Markup looks the same in every usual encoding, once UTF-16's zeros are gone."""
    return content.replace(b"\0", b"")
