"""Files on a disk or in a bucket. Paths are plain text: path objects cost more than reading a label file does."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any, TypeVar

from etils import epath

from yolojax.data.problems import BadFile

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_LABEL_BYTES = 16 * 2**20  # one image's labels, a YAML file or a list of classes
MAX_INDEX_BYTES = 4 * 2**30  # a COCO file or a list of images

_BUCKET_THREADS = 32
# Names that end so are taken for files without asking, which in a bucket costs a request each.
_FILE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".txt", ".xml"})


def is_remote(path: str) -> bool:
    return "://" in path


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
    try:
        return epath.Path(path).exists()
    except OSError as error:
        raise _unreadable(path, error) from None


def is_folder(path: str) -> bool:
    return epath.Path(path).is_dir()


def children(folder: str) -> list[str]:
    """What `folder` holds, sorted, less what operating systems and notebooks hide there."""
    try:
        remote = is_remote(folder)
        names = [path.name for path in epath.Path(folder).iterdir()] if remote else os.listdir(folder)  # noqa: PTH208
    except OSError as error:
        raise _unreadable(folder, error) from None
    return [f"{folder}/{child}" for child in sorted(names) if not child.startswith((".", "__MACOSX"))]


def walk(folder: str, above: tuple[str, ...] = ()) -> list[str]:
    """Every file below `folder`, sorted. Links are followed, except back to a folder `above`."""
    real = os.path.realpath(folder)
    if real in above:
        return []
    found = []
    for path in children(folder):
        if suffix(path) not in _FILE_SUFFIXES and is_folder(path):
            found += walk(path, (*above, real))
        else:
            found.append(path)
    return found


@contextmanager
def opened(path: str) -> Iterator[IO[Any]]:
    try:
        with epath.Path(path).open("rb") if is_remote(path) else open(path, "rb", buffering=4096) as file:  # noqa: PTH123
            yield file
    except OSError as error:
        raise _unreadable(path, error) from None


def length(file: IO[bytes]) -> int:
    """In bytes. Leaves `file` at its start."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    return size


def read_bytes(path: str, limit: int = MAX_LABEL_BYTES) -> bytes:
    with opened(path) as file:
        if (size := length(file)) > limit:
            raise BadFile(path, f"has {size:,} bytes; the limit is {limit:,}")
        return file.read(size)


def read_text(path: str, limit: int = MAX_LABEL_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(path, "is not UTF-8 text; save it as UTF-8", line) from None


def read_lines(path: str, limit: int = MAX_LABEL_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = enumerate(map(str.strip, read_text(path, limit).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


def map_over(read: Callable[[Item], Result], items: Sequence[Item], threaded: bool) -> list[Result]:
    """Threads help with a bucket and with decoding. For labels on a disk they would only queue for the interpreter."""
    with ThreadPoolExecutor(_BUCKET_THREADS) as pool:
        return list(pool.map(read, items) if threaded else map(read, items))


def _unreadable(path: str, error: OSError) -> BadFile:
    return BadFile(path, f"cannot be read: {error.strerror or type(error).__name__}")
