"""Writing results, here or in a bucket, so that nothing is lost.

Every output is checked before the work starts. A file is replaced only if it is an earlier result of its kind, so
labels and weights in any format are safe. It then appears whole, whatever a kill or a full disk interrupts.
"""

import contextlib
import itertools
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from yolojax.base import buckets, files
from yolojax.base.errors import UserError

HEAD_BYTES = 2**20
# How the JSON of each command starts: predict, saved detections, evaluate, its report, bench and check.
_JSON_RESULTS = re.compile(
    rb'\[\s*\]\s*$|\[\n\{"image": .*"label": \d+, "name": .*"score": |\[\n\{"image_id": .*"score": '
    rb'|\{\n "(ap|top1|best_f1|devices)": |\{\n "classes": \[[\s\S]*\n "splits": \{'
)


class Output(NamedTuple):
    path: epath.PathLike | None  # None: not asked for
    is_earlier_result: Callable[[str], bool] = lambda path: False
    is_folder: bool = False  # a new one, all of which is the result


def head_of(path: str) -> bytes:
    with files.opened(path) as file:
        return file.read(HEAD_BYTES)


def is_json_result(path: str) -> bool:
    return _JSON_RESULTS.match(head_of(path).replace(b"\r\n", b"\n")) is not None


def json_output(path: epath.PathLike | None) -> Output:
    return Output(path, is_json_result)


def check_outputs(outputs: Iterable[Output], inputs: Iterable[epath.PathLike | None] = ()) -> None:
    """Refuse those that could not be written, that clash, or that would replace what cannot be made again."""
    wanted = [(os.fspath(output.path), output) for output in outputs if output.path]
    places: dict[str, str] = {}
    for path, _ in wanted:
        if (place := _place(path)) in places:
            raise UserError(f"{path}: two results would be written to this one file")
        places[place] = path
    for folder in {Path(place).parent for place in places if not files.is_remote(place)}:
        _require_writable(folder, places)
    existing = [(path, output) for path, output in wanted if files.exists(path)]
    read = {_place(os.fspath(path)) for path in inputs if path} if existing else set()
    for path, output in existing:
        if _place(path) in read:
            raise UserError(f"{path}: is an input, and the results would overwrite it; write them elsewhere")
        if files.is_folder(path) and not output.is_folder:
            raise UserError(f"{path}: is a folder, where a file is to be written")
        if output.is_folder or not (_holds_nothing(path) or output.is_earlier_result(path)):
            raise UserError(f"{path}: is there already, and only earlier results are replaced; choose another name")


def _place(path: str) -> str:
    return path if files.is_remote(path) else os.path.realpath(path)


def _holds_nothing(path: str) -> bool:
    """An empty file, or a device or pipe such as /dev/stdout."""
    return not (files.is_remote(path) or Path(path).is_file()) or not head_of(path)


def _require_writable(folder: Path, outputs: dict[str, str]) -> None:
    for above in (folder, *folder.parents):
        if str(above) in outputs:
            raise UserError(f"{outputs[str(above)]}: one result would be written inside another")
        if above.exists():
            break
    if not above.is_dir():
        raise UserError(f"{above}: is a file, where results need a folder")
    if not os.access(above, os.W_OK) and above.parts[1:2] not in (("dev",), ("proc",)):
        raise UserError(f"{above}: this folder cannot be written to")


@contextlib.contextmanager
def replacing(path: epath.PathLike) -> Iterator[Path]:
    """Where to write a local file. It takes the place of `path` if the block ends without an error."""
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe
        yield Path(path)
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{zlib.crc32(os.fsencode(target.name)):08x}.partial")  # the name may be at its limit
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: epath.PathLike, content: bytes) -> None:
    if files.is_remote(path):  # an object appears whole, or not at all
        buckets.write(str(path), content)
        return
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: epath.PathLike, value: Any) -> None:
    """Bytes of a file name that are not UTF-8 become escapes, which is what JSON wants."""
    write_whole(path, (json.dumps(value, ensure_ascii=False, indent=1) + "\n").encode(errors="backslashreplace"))


def numbered_folder(stem: str) -> epath.Path:
    """Make `runs/<stem>-N`, with the first N that is free."""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            Path("runs", f"{stem}-{number}").mkdir(parents=True)
            break
    return epath.Path("runs", f"{stem}-{number}")
