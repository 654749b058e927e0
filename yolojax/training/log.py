"""What a run reports as it goes: `metrics.jsonl`, TensorBoard events and the terminal."""

import json
from typing import Any

from etils import epath
from rich import progress as bars

from yolojax.console import console, say
from yolojax.files import is_remote, write_whole
from yolojax.training.folder import METRICS

SCORES = ("ap", "ap50", "top1", "top5")


class Log:
    def __init__(self, folder: epath.Path, first_step: int, steps: int, epochs: int) -> None:
        from tensorboardX import SummaryWriter

        self.file, self.epochs = folder / METRICS, epochs
        # Lines after the checkpoint will be written again, and a kill may have cut the last one short.
        whole_lines = self.file.read_text().split("\n")[:-1] if self.file.exists() else []
        self.lines = [line for line in map(json.loads, whole_lines) if line["step"] <= first_step]
        self._rewrite()
        self._board = SummaryWriter(str(folder), purge_step=first_step + 1, flush_secs=5)
        columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.MofNCompleteColumn()
        self._bar = bars.Progress(
            *columns,
            bars.TimeRemainingColumn(),
            "left",
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("compiling", total=steps, completed=first_step)
        self._bar.start()

    def show(self, step: int, epoch: int, images_per_second: float) -> None:
        description = f"epoch {epoch}/{self.epochs}  {images_per_second:,.1f} images/s"
        self._bar.update(self._task, completed=step, description=description)

    def write(self, line: dict[str, Any]) -> None:
        self.lines.append(line)
        if is_remote(self.file):  # objects cannot be appended to
            self._rewrite()
        else:
            with self.file.open("a") as file:
                file.write(json.dumps(line) + "\n")
        for name, value in line.items():
            if name != "step" and value is not None:
                self._board.add_scalar(name, value, line["step"])
        scores = [f"{name} {line[name]:.3f}" for name in SCORES if line.get(name) is not None]
        if scores or not console.is_terminal:
            loss = "not finite" if line["loss"] is None else f"{line['loss']:.4f}"
            place = f"epoch {line['epoch']}/{self.epochs}  step {line['step']}"
            say("  ".join([place, f"loss {loss}", f"{line['images_per_second']:,.1f} images/s", *scores]))

    def close(self) -> None:
        self._bar.stop()
        self._board.close()

    def _rewrite(self) -> None:
        write_whole(self.file, "".join(json.dumps(line) + "\n" for line in self.lines).encode())
