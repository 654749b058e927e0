"""Writing files, here or in a bucket, so that a kill or a full disk never leaves half of one."""

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

from etils import epath


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def write_whole(path: epath.Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_remote(path) or (path.exists() and not Path(path).is_file()):  # objects appear whole; devices stay
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.PathLike, value: Any) -> None:
    write_whole(epath.Path(path), (json.dumps(value, ensure_ascii=False, indent=1) + "\n").encode())


def numbered_folder(stem: str) -> epath.Path:
    """Make `runs/<stem>-N`, with the first N that is free."""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            Path("runs", f"{stem}-{number}").mkdir(parents=True)
            break
    return epath.Path("runs", f"{stem}-{number}")
