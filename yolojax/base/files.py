"""Files on a disk or in a bucket. Paths are plain text: path objects cost more than reading a label file does."""

import functools
import io
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import IO, Any

from etils import epath

from yolojax.base import buckets
from yolojax.base.errors import BadFile
from yolojax.base.threads import map_ahead

MAX_LABEL_BYTES = 16 * 2**20  # one image's labels, a YAML file or a list of classes
MAX_INDEX_BYTES = 4 * 2**30  # a COCO file or a list of images
MAX_WAYS_TO_A_LINK = 100  # folders that link to each other have a path for every order in which they can be visited

_BUCKET_THREADS = 32
_HIDDEN = (".", "__MACOSX")
_READ_AT_ENDS = frozenset({".jfif", ".jpeg", ".jpg", ".mpo", ".png"})  # their headers and stamps need no more
_FILE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".txt", ".xml"})  # taken for files without asking
_fetch: ContextVar[Callable[..., buckets.Part]] = ContextVar("fetch", default=buckets.read)


def may_follow(path: str, home: str) -> bool:
    """Whether a path written in a file at `home` is looked up. Data on a disk never leads to the network."""
    return not is_remote(path) or (path.startswith("gs://") and is_remote(home))


def absolute(path: str) -> str:
    if is_remote(path):
        return path.rstrip("/")
    return str(epath.Path(path).expanduser().resolve()).replace(os.sep, "/")


def join(folder: str, written: str) -> str:
    """Where a path written in a file leads from `folder`. It may have been written on Windows."""
    scheme, separator, rest = folder.rpartition("://")
    written = written.replace("\\", "/")
    if is_remote(written) or written.startswith("/") or written[1:3] == ":/":
        return written.rstrip("/")
    return scheme + separator + posixpath.normpath(f"{rest}/{written}")


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def name(path: str) -> str:
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    whole = name(path)
    return whole.rpartition(".")[0] or whole


def suffix(path: str) -> str:
    """In lower case, with its dot."""
    _, dot, ending = name(path).rpartition(".")
    return dot and dot + ending.lower()


def below(root: str, path: str) -> str:
    """`path` as seen from `root`, or only its name if it lies elsewhere."""
    return path[len(root) + 1 :] if path.startswith(f"{root}/") else name(path)


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)  # noqa: PTH110
    with _named(path):
        if suffix(path) in _READ_AT_ENDS:  # lists name them by the thousand
            return name(path) in _names_in_bucket(parent(path))
        questions = buckets.is_object, buckets.is_folder
        return any(ask(path) for ask in (questions if suffix(path) else questions[::-1]))  # the likelier first


def is_folder(path: str) -> bool:
    with _named(path):
        return buckets.is_folder(path) if is_remote(path) else epath.Path(path).is_dir()


def children(folder: str) -> list[str]:
    """What `folder` holds, sorted, less what operating systems and notebooks hide there."""
    _names_in_bucket.cache_clear()
    with _named(folder):
        names = _names_in_bucket(folder) if is_remote(folder) else os.listdir(folder)  # noqa: PTH208
    return [f"{folder}/{child}" for child in sorted(names) if not child.startswith(_HIDDEN)]


@functools.lru_cache(maxsize=256)
def _names_in_bucket(folder: str) -> frozenset[str]:
    """Remembered until a folder is next listed, as one is whenever data is opened."""
    return frozenset(name.rstrip("/") for name in buckets.names(folder, deep=False)) - {""}


def walk(folder: str) -> list[str]:
    """Every file below `folder`, sorted, less the hidden ones. Links are followed, except back to a folder above."""
    if is_remote(folder):
        _names_in_bucket.cache_clear()
        with _named(folder):
            keys = [key.split("/") for key in buckets.names(folder)]
        shown = (parts for parts in keys if all(part and not part.startswith(_HIDDEN) for part in parts))
        return ["/".join([folder, *parts]) for parts in sorted(shown)]
    paths = [f"{home}/{file}" for home, held in _folders_on_disk(folder) for file in held]
    return sorted(paths, key=lambda path: path.replace("/", "\0"))  # a folder's files stay together


def _folders_on_disk(root: str) -> list[tuple[str, list[str]]]:
    """Each path to a folder, with the names of its files. A folder is read once, however many paths it has."""
    contents, ways, found = functools.cache(_contents), Counter[str](), []
    pending = [(root, os.path.realpath(root), frozenset[str]())]
    while pending:
        path, real, above = pending.pop()
        (held, folders), above = contents(real), above | {real}
        found.append((path, held))
        for child, target in folders.items():
            if target in above:
                continue
            if target != (link := f"{real}/{child}"):
                ways[link] += 1
                if ways[link] > MAX_WAYS_TO_A_LINK:
                    cause = f"is a link that over {MAX_WAYS_TO_A_LINK} paths lead to"
                    raise BadFile(link, f"{cause}; do its folders link to each other?")
            pending.append((f"{path}/{child}", target, above))
    return found


def _contents(real: str) -> tuple[list[str], dict[str, str]]:
    """The names of a folder's files, and where each of its folders really is."""
    held, folders = [], {}
    for path in children(real):
        if suffix(path) not in _FILE_SUFFIXES and os.path.isdir(path):  # noqa: PTH112
            folders[name(path)] = os.path.realpath(path) if os.path.islink(path) else path  # noqa: PTH114
        else:
            held.append(name(path))
    return held, folders


@contextmanager
def opened(path: str) -> Iterator[IO[Any]]:
    """In a bucket a file is one request, but a large JPEG or PNG is one for each end, if that is all that is read."""
    with _named(path):
        if not is_remote(path):
            file: Any = open(path, "rb", buffering=4096)  # noqa: PTH123, SIM115
        elif suffix(path) in _READ_AT_ENDS and _fetch.get() is buckets.read:
            file = buckets.by_its_ends(path)
        else:
            file = io.BytesIO(read_bytes(path, MAX_INDEX_BYTES))
        with file:
            yield file


@contextmanager
def fetching_once() -> Iterator[None]:
    """In this thread, an object is fetched whole and kept: for an image whose header and pixels are both wanted."""
    whole = functools.cache(lambda path: buckets.read(path, 0, MAX_INDEX_BYTES))
    token = _fetch.set(lambda path, *_: whole(path))
    try:
        yield
    finally:
        _fetch.reset(token)


def length(file: IO[bytes]) -> int:
    """In bytes. Leaves `file` at its start."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size


def read_bytes(path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
    if is_remote(path):
        with _named(path):
            content, size, _ = _fetch.get()(path, 0, limit)
    else:
        with opened(path) as file:
            size = length(file)
            content = file.read(size if size <= limit else 0)
    if size > limit:
        raise BadFile(path, f"has {size:,} bytes; the limit is {limit:,}")
    return content


def map_over[T, R](read: Callable[[T], R], items: Sequence[T], threaded: bool) -> list[R]:
    """Threads help with a bucket and with decoding. For labels on a disk they would only queue for the interpreter."""
    return list(map_ahead(read, items, len(items), _BUCKET_THREADS) if threaded else map(read, items))


@contextmanager
def _named(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadFile(path, f"cannot be read: {error.strerror or type(error).__name__}") from None


def is_remote(path: epath.PathLike) -> bool:
    return "://" in str(path)
