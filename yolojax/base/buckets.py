"""Objects in a `gs://` bucket, at one request for each thing asked.

The files and folders of gcsfs cost several requests each, and answer from a cache of listings that is searched entry by
entry and never learns of other writers. So only its connection is used here, which signs requests and retries them.
"""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from etils import epath

from yolojax.base.errors import UserError

HEAD_BYTES = 2**19  # most images of a data set are smaller, and so take one request
TAIL_BYTES = 2**14

_listed_as_empty: set[str] = set()  # asking for a range of these is an error, which gcsfs logs with a traceback


class Unreachable(UserError):
    """The bucket kept failing. That says nothing about the object, so nothing is skipped or set aside for it."""


class Part(NamedTuple):
    content: bytes
    size: int  # of the whole object
    generation: str | None


def read(path: str, start: int = 0, stop: int | None = None) -> Part:
    ranged = start or (stop is not None and path not in _listed_as_empty)
    wanted = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if ranged else {}
    with _client(path) as client:
        try:
            headers, content = client.call("GET", client.url(path), headers=wanted)
        except Exception as error:
            if start or getattr(error, "code", None) != 416:
                raise
            return Part(b"", 0, None)
    if "Content-Range" not in headers or "Content-Encoding" in headers:  # a compressed object comes whole
        return Part(content[start:], len(content), headers.get("x-goog-generation"))
    return Part(content, int(headers["Content-Range"].rpartition("/")[2]), headers.get("x-goog-generation"))


def write(path: str, content: bytes, over: str | None = None) -> bool:
    """Objects appear whole. With `over`, only in place of that generation, or else False; "0" stands for no object."""
    from gcsfs.retry import GenerationMismatchError

    with _client(path) as client, contextlib.suppress(FileExistsError, GenerationMismatchError):
        client.pipe_file(path, content, if_generation_match=over)
        return True
    return False


def delete(path: str, generation: str | None) -> None:
    with _client(path) as client:
        client.call("DELETE", "b/{}/o/{}", *_bucket_and_key(path), ifGenerationMatch=generation)


def forget_listings(path: str) -> None:
    """Have `epath`, and so Orbax, look again at what another process may have changed."""
    with _client(path) as client:
        client.invalidate_cache()


def is_object(path: str) -> bool:
    bucket, key = _bucket_and_key(path)
    with contextlib.suppress(FileNotFoundError), _client(path) as client:
        return bool(key and client.call("GET", "b/{}/o/{}", bucket, key))
    return False


def is_folder(path: str) -> bool:
    try:
        return next(names(path, page=1), None) is not None
    except OSError as error:
        if isinstance(error, FileNotFoundError) or is_object(path):  # a public object's bucket may not be listable
            return False
        raise


def names(folder: str, deep: bool = True, page: int = 1000) -> Iterator[str]:
    """What is in `folder`, as seen from there: every object, or with `deep=False` its own objects and folders.

    Folders end in a slash. Some tools leave an empty object of such a name, which is "" for `folder` itself.
    """
    bucket, key = _bucket_and_key(folder)
    prefix = key and f"{key}/"
    query = {"prefix": prefix, "delimiter": None if deep else "/", "fields": "items(name,size),prefixes,nextPageToken"}
    while True:
        with _client(folder) as client:
            listing = client.call("GET", "b/{}/o", bucket, json_out=True, maxResults=page, **query)
        items = listing.get("items", [])
        _listed_as_empty.update(f"gs://{bucket}/{item['name']}" for item in items if not int(item["size"]))
        for name in [item["name"] for item in items] + listing.get("prefixes", []):
            yield name.removeprefix(prefix)
        if "nextPageToken" not in listing:
            return
        query["pageToken"] = listing["nextPageToken"]


class LazyFile(io.BufferedIOBase):
    """A file of `size` bytes, which `between(start, stop)` supplies only as they are read."""

    def __init__(self, size: int, between: Callable[[int, int], bytes]) -> None:
        self._size, self._between, self._position = size, between, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._position + size, self._size)
        content = self._between(self._position, stop)
        self._position += len(content)
        return content


def by_its_ends(path: str) -> LazyFile:
    """An object that is read mostly at its ends. Its head is one request, and its tail or all the rest another."""
    (head, size, _), tail = read(path, 0, HEAD_BYTES), b""

    def between(start: int, stop: int) -> bytes:
        nonlocal tail
        if (past_head := max(start, len(head))) >= stop:
            return head[start:stop]
        if past_head < size - len(tail):
            tail = read(path, size - TAIL_BYTES if past_head >= size - TAIL_BYTES > HEAD_BYTES else HEAD_BYTES).content
        offset = size - len(tail)
        return head[start:stop] + tail[past_head - offset : stop - offset]

    return LazyFile(size, between)


def brief(error: Exception) -> str:
    """Storage libraries go on for lines."""
    return str(error).split(" [")[0].split("\n")[0][:300] or type(error).__name__


def _bucket_and_key(path: str) -> tuple[str, str]:
    bucket, _, key = path.removeprefix("gs://").rstrip("/").partition("/")
    return bucket, key


@contextlib.contextmanager
def _client(path: str) -> Iterator[Any]:
    """The one that `epath` has without TensorFlow. What fails for this object alone fails as on a disk."""
    try:
        yield epath.backend.fsspec_backend.fs(path)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
    except Exception as error:  # gcsfs passes on the errors of four libraries
        if str(error).startswith("Forbidden"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path) from None
        raise Unreachable(f"{path}: the bucket refused or did not answer ({brief(error)})") from None
