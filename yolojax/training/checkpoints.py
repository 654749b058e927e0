"""Orbax checkpoints, written in the background by one process.

Each part of the state's tree, such as `optimizer.adam.mu`, is one vector, beside the names and shapes of its arrays. So
a checkpoint depends neither on the devices nor on how the arrays are packed.
"""

import contextlib
import dataclasses
import json
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from yolojax.base import buckets
from yolojax.base.console import say
from yolojax.base.errors import UserError
from yolojax.base.files import is_remote
from yolojax.base.outputs import write_whole
from yolojax.nn.arrays import Arrays
from yolojax.training.optimizer import State
from yolojax.training.packing import Pack, Packing, cut, join
from yolojax.training.progress import Progress

FORMAT = 2
IN_FORMAT_1 = {"mu": "momentum", "trace": "momentum", "nu": "variance", "count": "updates"}  # by a part's last word
KEPT = 2
_COMMITTED = "commit_success.txt"  # Orbax writes it last, since a bucket cannot rename a finished folder into place


class _SeparateArrays(ocp.type_handlers.NumpyHandler):
    """Never has two arrays under way in one event loop.

    Orbax closes the loop at the first failure, and the other reads or writes then end in tracebacks.
    """

    async def serialize(self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None) -> list[Any]:
        futures: list[Any] = []
        for value, info, arg in zip(values, infos, args, strict=True):
            futures += await super().serialize([value], [info], [arg])
        return futures

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
        arrays: list[np.ndarray] = []
        for info, arg in zip(infos, args, strict=True):
            arrays += await super().deserialize([info], [arg])
        return arrays


class Checkpoints:
    def __init__(self, folder: epath.Path, packing: Packing) -> None:
        self.folder, self.packing = folder, packing
        if not is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(
            active_processes={jax.process_index()}, barrier_sync_key_prefix="run"
        )
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT, create=False, cleanup_tmp_directories=True, multiprocessing_options=alone
        )
        arrays = ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, _SeparateArrays()),
            (jax.Array, ocp.type_handlers.ArrayHandler()),  # unused, but Orbax warns without it
        )
        handlers = {
            "state": ocp.PyTreeCheckpointHandler(
                multiprocessing_options=alone, use_compression=False, type_handler_registry=arrays
            ),
            "record": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        place = folder if is_remote(folder) else folder.resolve()
        with self._failures_named("read"):
            self._manager = ocp.CheckpointManager(place, options=options, item_handlers=handlers)

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the state is copied. A checkpoint counts only when it is whole."""
        self.wait()
        if progress.step in self._manager.all_steps():
            return
        parts = self._parts(jax.device_get(state))
        vectors = {part: join(arrays.values()) for part, arrays in parts.items()}
        shapes = {part: [(name, array.shape) for name, array in arrays.items()] for part, arrays in parts.items()}
        record = {"format_version": FORMAT, "progress": dataclasses.asdict(progress), "shapes": shapes}
        record["checksum"] = _checksum(vectors, record)
        items = ocp.args.Composite(state=ocp.args.PyTreeSave(vectors), record=ocp.args.JsonSave(record))
        with self._failures_named("save"):
            self._manager.save(progress.step, args=items, force=True)

    def wait(self) -> None:
        with self._failures_named("save"):
            self._manager.wait_until_finished()

    def restore(self, fresh: State) -> tuple[State, Progress]:
        """The newest sound checkpoint, on the host; `fresh` if there is none at all."""
        damaged: list[int] = []
        for step in sorted(self._steps(), reverse=True):
            if (restored := self._read_unless_damaged(step, fresh)) is None:
                damaged.append(step)
                continue
            with self._failures_named("read"):
                for bad in damaged:
                    (self.folder / str(bad)).rename(self.folder / f"damaged-{bad}-at-{time.time_ns()}.kept")
                self._manager.reload()
            return restored
        if damaged:
            raise UserError(f"{self.folder}: every checkpoint is damaged; use another --out to start afresh")
        return fresh, Progress()

    def _steps(self) -> list[int]:
        """Orbax's own list leaves out a folder that it failed to look at."""
        with self._failures_named("read"):
            if is_remote(self.folder):
                names = [name.removesuffix(f"/{_COMMITTED}") for name in buckets.names(str(self.folder))]
            else:
                names = [path.name for path in self.folder.iterdir()]
        return [int(name) for name in names if name.isdecimal()]

    def _read_unless_damaged(self, step: int, like: State) -> tuple[State, Progress] | None:
        """Damage and a failure to read both surface as almost any error, from three libraries.

        So the files are copied, which can only fail to read, and then the copy is restored, which can only be damaged.
        """
        with contextlib.suppress(Exception):
            return self._read(step, like)
        with tempfile.TemporaryDirectory() as scratch:
            with self._failures_named("read"):
                _copy(self.folder / str(step), Path(scratch, str(step)))
            try:
                return self._read(step, like, scratch)
            except UserError:
                raise
            except Exception as error:
                cause = buckets.brief(error).replace(scratch, str(self.folder))
                say(f"Checkpoint {step} is damaged ({cause}); trying the one before.")
                return None

    def _read(self, step: int, like: State, folder: str | None = None) -> tuple[State, Progress]:
        wanted = ocp.args.Composite(state=ocp.args.PyTreeRestore(), record=ocp.args.JsonRestore())
        items = self._manager.restore(step, args=wanted, directory=folder)
        vectors, record = items["state"], items["record"]
        if record["format_version"] > FORMAT:
            raise UserError(f"{self.folder}: format {record['format_version']} is newer than this yolojax; upgrade it")
        if record.pop("checksum") != _checksum(vectors, record):
            raise ValueError("its checksum does not match")
        parts = self._parts(like)
        for part, fresh in parts.items():
            stored = IN_FORMAT_1.get(part.rpartition(".")[2], part) if record["format_version"] == 1 else part
            shapes = {name: tuple(shape) for name, shape in record["shapes"].get(stored, [("", ())])}
            if shapes != jax.tree.map(np.shape, fresh):
                raise UserError(f"{self.folder} is of a run with other classes or layers. Choose another --out.")
            parts[part] = cut(np.ravel(vectors[stored]), shapes)

        def filled(path: jax.tree_util.KeyPath, _: Any) -> Any:
            part, pack = _located(path)
            return self.packing.pack(parts[part], [pack])[pack] if pack else parts[part][""]

        return jax.tree.map_with_path(filled, like), Progress(**record["progress"])

    def _parts(self, state: State) -> dict[str, Arrays]:
        """A part that is one array, such as a count, has it under the empty name."""
        parts: dict[str, Arrays] = {}
        for path, leaf in jax.tree.leaves_with_path(state):
            part, pack = _located(path)
            parts.setdefault(part, {}).update(self.packing.unpack({pack: leaf}) if pack else {"": leaf})
        return parts

    @contextlib.contextmanager
    def _failures_named(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a bucket's are not OSErrors
            cause = buckets.brief(error)
            raise UserError(f"{self.folder}: cannot {verb} ({cause}); earlier checkpoints are intact") from None


def _located(path: jax.tree_util.KeyPath) -> tuple[str, Pack | None]:
    """The part of the state that a leaf belongs to, and its pack if it is one."""
    pack = key if isinstance(key := getattr(path[-1], "key", None), Pack) else None
    return jax.tree_util.keystr(path[:-1] if pack else path, simple=True, separator="."), pack


def _copy(folder: epath.Path, to: Path) -> None:
    if not is_remote(folder):
        shutil.copytree(folder, to, copy_function=shutil.copyfile)
        return
    for name in buckets.names(str(folder)):
        if name and not name.endswith("/"):
            write_whole(epath.Path(to, name), buckets.read(f"{folder}/{name}").content)


def _checksum(vectors: dict[str, np.ndarray], record: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(record, sort_keys=True).encode())
    for part in sorted(vectors):
        checksum = zlib.crc32(np.ravel(vectors[part]).data, checksum)
    return checksum
