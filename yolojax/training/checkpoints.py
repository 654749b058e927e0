"""Orbax checkpoints, written in the background by one process.

Each part of the state is one vector, beside the names and shapes of the arrays that it holds, so that a checkpoint
depends neither on the devices nor on how the arrays are packed for speed.
"""

import contextlib
import dataclasses
import json
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from yolojax.console import say
from yolojax.errors import UserError
from yolojax.files import is_remote
from yolojax.training.optimizer import State
from yolojax.training.packing import Packing, cut
from yolojax.training.progress import Progress

FORMAT = 1
KEPT = 2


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
        folder.mkdir(parents=True, exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(
            active_processes={jax.process_index()}, barrier_sync_key_prefix="run"
        )
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT, create=False, cleanup_tmp_directories=True, multiprocessing_options=alone
        )
        arrays = ocp.type_handlers.create_type_handler_registry((np.ndarray, _SeparateArrays()))
        handlers = {
            "state": ocp.PyTreeCheckpointHandler(
                multiprocessing_options=alone, use_compression=False, type_handler_registry=arrays
            ),
            "record": ocp.JsonCheckpointHandler(multiprocessing_options=alone),
        }
        place = folder if is_remote(folder) else folder.resolve()
        self._manager = ocp.CheckpointManager(place, options=options, item_handlers=handlers)

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the state is copied. A checkpoint counts only when it is whole."""
        self.wait()
        if progress.step in self._manager.all_steps():
            return
        vectors, shapes = {}, {}
        for part, value in jax.device_get(state)._asdict().items():
            if not isinstance(value, dict):
                vectors[part] = np.array(value)
            elif value:
                vectors[part] = np.concatenate(list(value.values()))
                shapes[part] = [item for key in value for item in self.packing.packs[key].shapes.items()]
        record = {"format_version": FORMAT, "progress": dataclasses.asdict(progress), "shapes": shapes}
        record["checksum"] = _checksum(vectors, record)
        items = ocp.args.Composite(state=ocp.args.PyTreeSave(vectors), record=ocp.args.JsonSave(record))
        with self._failures_named():
            self._manager.save(progress.step, args=items, force=True)

    def wait(self) -> None:
        with self._failures_named():
            self._manager.wait_until_finished()

    def restore(self, fresh: State) -> tuple[State, Progress]:
        """The newest sound checkpoint, on the host; `fresh` if there is none at all."""
        damaged: list[int] = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                restored = self._read(step, fresh)
            except UserError:
                raise
            except Exception as error:  # damage surfaces as almost any error, from three libraries
                say(f"Checkpoint {step} is damaged ({_brief(error)}); trying the one before.")
                damaged.append(step)
                continue
            for bad in damaged:
                (self.folder / str(bad)).rename(self.folder / f"damaged-{bad}-at-{time.time_ns()}.kept")
            self._manager.reload()
            return restored
        if damaged:
            raise UserError(f"{self.folder}: every checkpoint is damaged; use another --out to start afresh")
        return fresh, Progress()

    def _read(self, step: int, like: State) -> tuple[State, Progress]:
        items = self._manager.restore(
            step, args=ocp.args.Composite(state=ocp.args.PyTreeRestore(), record=ocp.args.JsonRestore())
        )
        vectors, record = items["state"], items["record"]
        if record["format_version"] > FORMAT:
            raise UserError(f"{self.folder}: format {record['format_version']} is newer than this yolojax; upgrade it")
        if record.pop("checksum") != _checksum(vectors, record):
            raise ValueError("its checksum does not match")
        parts: dict[str, Any] = {part: np.asarray(vector) for part, vector in vectors.items()}
        packed = {
            part: self.packing.pack(cut(parts[part], dict(shapes)), getattr(like, part))
            for part, shapes in record["shapes"].items()
        }
        return like._replace(**parts | packed), Progress(**record["progress"])

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise UserError(f"{self.folder}: cannot save ({_brief(error)}); earlier checkpoints are intact") from None


def _checksum(vectors: dict[str, np.ndarray], record: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(record, sort_keys=True).encode())
    for part in sorted(vectors):
        checksum = zlib.crc32(np.ravel(vectors[part]).data, checksum)
    return checksum


def _brief(error: Exception) -> str:
    return str(error).split(" [")[0].split("\n")[0][:300] or type(error).__name__
