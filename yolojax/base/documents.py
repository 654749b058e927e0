"""Reading text, JSON, YAML and XML files, within limits, with errors that name the line and the cause."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ErrorString

import yaml

from yolojax.base import files
from yolojax.base.errors import BadFile

MAX_YAML_DEPTH = 50
MAX_YAML_VALUES = 1_000_000  # counting an alias as all that it stands for

_HEAD_BYTES = 8192
_NOT_UTF8 = "is not UTF-8 text; save it as UTF-8"
_NO_SPACE = re.compile(r"\s*(?!tfds:|gs://|https?://|[A-Za-z]:[/\\])([\w.]+):[^\s:]")
_BACKSLASH = "a backslash in double quotes starts an escape; use single quotes, or forward slashes"


def read_json(path: str, limit: int = files.MAX_LABEL_BYTES) -> Any:
    return Contents().json(path, limit)


def read_yaml(path: str, as_text: bool = False) -> dict[Any, Any]:
    return Contents().yaml(path, as_text)


class Contents:
    """Reads files, and keeps those from a bucket: a label file is looked into for its format before it is parsed."""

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
                return _without_zeros(self.whole(path, files.MAX_INDEX_BYTES)[:_HEAD_BYTES])
            with files.opened(path) as file:
                return _without_zeros(file.read(_HEAD_BYTES))
        except BadFile:
            return b""

    def first_lines(self, path: str) -> list[str]:
        lines = self.head(path).decode("utf-8-sig", "ignore").splitlines()
        return [line.strip() for line in lines if line.strip()][:20]

    def text(self, path: str, limit: int = files.MAX_LABEL_BYTES) -> str:
        try:
            return self.whole(path, limit).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise BadFile(path, _NOT_UTF8, error.object.count(b"\n", 0, error.start) + 1) from None

    def lines(self, path: str, limit: int = files.MAX_LABEL_BYTES) -> list[tuple[int, str]]:
        """The lines that are not blank, stripped, each with its number."""
        lines = enumerate(map(str.strip, self.text(path, limit).splitlines()), start=1)
        return [(number, line) for number, line in lines if line]

    def json(self, path: str, limit: int = files.MAX_LABEL_BYTES, hook: Callable[[dict], Any] | None = None) -> Any:
        text = self.text(path, limit)
        self.forget(path)
        try:
            return json.loads(text, object_hook=hook)
        except json.JSONDecodeError as error:
            raise BadFile(path, f"is not valid JSON: {error.msg}, at column {error.colno}", error.lineno) from None
        except RecursionError, ValueError:
            raise BadFile(path, "cannot be read as JSON: it nests too deeply, or has an endless number") from None

    def yaml(self, path: str, as_text: bool) -> dict[Any, Any]:
        """A map. With `as_text` every value stays text, so classes called `no`, `null` or `007` keep their names."""
        content = self.whole(path)
        try:
            values = parse_yaml(content, as_text)
        except yaml.reader.ReaderError as error:
            if error.encoding != "unicode":
                raise BadFile(path, _NOT_UTF8, _line_at(content, error.position)) from None
            line = _line_at(content.decode(errors="replace"), error.position)
            raise BadFile(path, f"has the control character U+{error.character:04X}; delete it", line) from None
        except yaml.MarkedYAMLError as error:
            raise BadFile(path, *_explained(error, content.decode("utf-8-sig", "replace").splitlines())) from None
        if not isinstance(values, dict | None):
            raise BadFile(path, "must be a map, of 'key: value' lines")
        return values or {}

    def forget(self, path: str) -> None:
        self._fetched.pop(path, None)


@contextlib.contextmanager
def parsing_xml(content: bytes, path: str) -> Iterator[None]:
    if b"<!ENTITY" in _without_zeros(content):  # parsers that guard themselves take three times as long
        raise BadFile(path, "declares XML entities, which are never expanded")
    try:
        yield
    except ParseError as error:
        raise BadFile(path, f"is not valid XML: {ErrorString(error.code)}", error.position[0]) from None
    except LookupError, ValueError:
        raise BadFile(path, "is in an encoding that cannot be read; save it as UTF-8") from None


def _without_zeros(content: bytes) -> bytes:
    """Markup looks the same in every usual encoding, once UTF-16's zeros are gone."""
    return content.replace(b"\0", b"")


def parse_yaml(content: str | bytes, as_text: bool) -> Any:
    return yaml.load(content, _TextLoader if as_text else _TypedLoader)


class _Refused(yaml.MarkedYAMLError):
    def __init__(self, cause: str, place: yaml.Node | yaml.Event) -> None:
        super().__init__(problem=cause, problem_mark=place.start_mark)  # type: ignore[arg-type]


class _Checked(yaml.SafeLoader):
    """Refuses tags, whatever would take long to load or to walk, and slips that YAML itself lets pass."""

    def __init__(self, content: str | bytes) -> None:
        super().__init__(content)
        self._depth = self._values = 0
        self._sizes: dict[str, int] = {}  # by anchor

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._values
        is_alias = isinstance(event, yaml.AliasEvent)
        self._values += (
            self._sizes.get(event.anchor, MAX_YAML_VALUES) if is_alias and event.anchor in self.anchors else 1
        )
        if getattr(event, "tag", None):
            raise _Refused("has a YAML tag; tags are never run", event)
        if self._values > MAX_YAML_VALUES:
            raise _Refused(f"has more than the limit of {MAX_YAML_VALUES:,} values, with aliases written out", event)
        if self._depth >= MAX_YAML_DEPTH:
            raise _Refused(f"nests too deeply; the limit is {MAX_YAML_DEPTH} levels", event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            _refuse_slips(node, parent)
            self._sizes[event.anchor] = self._values - before
        return node


def _refuse_slips(node: Any, parent: Any) -> None:
    if isinstance(node, yaml.MappingNode):
        seen: dict[str, Any] = {}
        for key, value in (pair for pair in node.value if isinstance(pair[0], yaml.ScalarNode)):
            earlier = seen.setdefault(key.value, value)
            if earlier.value != value.value and key.value != "<<":
                raise _Refused(f"gives '{key.value}' twice, also on line {earlier.start_mark.line + 1}", key)
    elif isinstance(node, yaml.ScalarNode):
        if node.style == '"' and re.search("[\0-\x1f]", node.value):  # as in "images\train"
            raise _Refused(_BACKSLASH, node)
        mark: Any = node.start_mark
        like_a_pair = not node.style and not (parent and parent.flow_style) and _NO_SPACE.match(node.value)
        if like_a_pair and not mark.buffer[mark.pointer - mark.column : mark.pointer].strip():
            raise yaml.MarkedYAMLError(problem="expected a key", problem_mark=mark)


class _TypedLoader(_Checked):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except ValueError as error:  # such as the date 2024-13-01
            raise _Refused(f"{node.value!r:.40} is not valid ({error}); put it in quotes", node) from None


class _TextLoader(_Checked):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


def _explained(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[str, int | None]:
    """The cause and its line. The parser often fails a line or two after the slip."""
    line = error.problem_mark.line + 1 if error.problem_mark else None
    if isinstance(error, _Refused):
        return str(error.problem), line
    if "escape" in str(error.problem):
        return f"is not valid YAML: {_BACKSLASH}", line
    for number, text in enumerate(lines[:line], start=1):
        if slip := _NO_SPACE.match(text):
            return f"is not valid YAML: a space is missing after the colon of '{slip[1]}:'", number
    if "'\\t'" in str(error.problem):
        return "is not valid YAML: it has a tab, where only spaces may stand", line
    return f"is not valid YAML: {error.problem}", line


def _line_at(content: Any, position: int) -> int:
    return len((content[: position + 1]).splitlines())
