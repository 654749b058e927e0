"""What a run reports as it goes: `metrics.jsonl`, TensorBoard events and the terminal."""

import contextlib
import json
import re
import socket
import struct
import threading
import time
from contextvars import copy_context
from pathlib import Path
from typing import Any

from etils import epath
from rich import progress as bars

from yolojax.base import buckets
from yolojax.base.console import console, say, shows_bars, warn
from yolojax.base.files import is_remote
from yolojax.base.outputs import write_whole
from yolojax.metrics.scores import RUN_SCORES
from yolojax.training.validation import described

METRICS = "metrics.jsonl"
FLUSH_SECONDS = 5.0
CLOSING_SECONDS = 15.0  # the longest that the end of a run waits for TensorBoard's events


class Log:
    def __init__(self, folder: epath.Path, first_step: int, steps: int, epochs: int) -> None:
        self.epochs = epochs
        # Lines after the checkpoint will be written again.
        self.lines = [line for line in _sound_lines(folder / METRICS) if line["step"] <= first_step]
        self._metrics = _GrowingFile(folder / METRICS)
        self._metrics.pieces += map(_encoded, self.lines)
        self._metrics.flush()
        self._board = _Board(folder, first_step)
        columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn()
        self._bar = bars.Progress(
            *columns,
            bars.TimeRemainingColumn(),
            "left",
            console=console,
            transient=True,
            disable=not shows_bars(),
        )
        self._task = self._bar.add_task("compiling", total=steps, completed=first_step)
        self._bar.start()

    def show(self, step: int, epoch: int, images_per_second: float) -> None:
        description = f"epoch {epoch}/{self.epochs}  {images_per_second:,.1f} images/s"
        self._bar.update(self._task, completed=step, description=description)

    def write(self, line: dict[str, Any]) -> None:
        self.lines.append(line)
        self._metrics.pieces.append(_encoded(line))
        self._metrics.flush()
        self._board.add(line)
        scores = described(line)
        if scores or not shows_bars():
            loss = "not finite" if line["loss"] is None else f"{line['loss']:.4f}"
            place = f"epoch {line['epoch']}/{self.epochs}  step {line['step']}"
            say("  ".join([place, f"loss {loss}", f"{line['images_per_second']:,.1f} images/s", scores]).rstrip())

    def close(self) -> None:
        self._bar.stop()
        self._metrics.flush()
        self._board.close()


class _GrowingFile:
    """Its pieces stay in memory, so that a write which fails costs the run nothing, and the next one makes it good."""

    def __init__(self, path: epath.Path) -> None:
        self.path = path
        self.pieces: list[bytes] = []
        self._written: int | None = None  # how many of them the file is known to hold
        self._failing = self._given_up = False

    def flush(self) -> None:
        count = len(self.pieces)  # another thread may be adding more
        if count == self._written:
            return
        try:
            if self._written is None or is_remote(self.path):  # objects cannot be appended to
                write_whole(self.path, b"".join(self.pieces[:count]))
            else:
                with self.path.open("ab") as file:
                    file.write(b"".join(self.pieces[self._written : count]))
            self._written, self._failing = count, False
        except (OSError, buckets.Unreachable) as error:
            if not (self._failing or self._given_up):
                warn(f"Cannot write {self.path.name} ({buckets.brief(error)}); training goes on, and tries again.")
            self._written, self._failing = None, True

    def give_up(self) -> None:
        """On a write that hangs. It fails once the process closes its connections, which is no news."""
        self._given_up = True
        if not self._failing:
            warn(f"Cannot write {self.path.name} (no answer); it lacks the end of the run.")


class _Board:
    """TensorBoard's events, written in the background.

    tensorboardX only encodes them: its own writer's thread dies at the first error, and then its queue blocks for ever.
    """

    def __init__(self, folder: epath.Path, first_step: int) -> None:
        self._file = _GrowingFile(folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}")
        self._add(file_version="brain.Event:2")
        self._add(step=first_step + 1, session_log={"status": "START"})  # hides an earlier start's events from here on
        self._closed = threading.Event()
        self._writer = threading.Thread(target=copy_context().run, args=[self._keep_flushing], daemon=True)
        self._writer.start()

    def add(self, line: dict[str, Any]) -> None:
        scalars = {name: value for name, value in line.items() if name != "step" and value is not None}
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._add(step=line["step"], summary={"value": values})

    def close(self) -> None:
        self._closed.set()
        self._writer.join(CLOSING_SECONDS)
        if self._writer.is_alive():
            self._file.give_up()

    def _add(self, **fields: Any) -> None:
        """As a TFRecord: its length, then itself, each with a checksum."""
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        event = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(event)), event
        self._file.pieces.append(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))

    def _keep_flushing(self) -> None:
        while not self._closed.wait(FLUSH_SECONDS):
            self._file.flush()
        self._file.flush()


def _encoded(line: dict[str, Any]) -> bytes:
    return f"{json.dumps(line)}\n".encode()


def _sound_lines(path: epath.Path) -> list[dict[str, Any]]:
    """A kill or a full disk may have cut a line short, and the next may follow it without a break."""
    try:
        content = buckets.read(str(path)).content if is_remote(path) else Path(path).read_bytes()
    except FileNotFoundError:
        return []
    lines = []
    for text in re.split(r'\n|(?=\{"step":)', content.decode("utf-8-sig", errors="replace")):
        with contextlib.suppress(ValueError, RecursionError):
            lines.append(json.loads(text))
    return list(filter(_is_sound, lines))


def _is_sound(line: Any) -> bool:
    """It has a step, and numbers for whatever is plotted."""
    if not isinstance(line, dict) or not isinstance(line.get("step"), int):
        return False
    figures = (line[name] for name in line if name in RUN_SCORES or name.startswith("loss"))
    return all(isinstance(figure, int | float | None) for figure in figures)
