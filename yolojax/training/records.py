"""Everything that a run keeps in its folder. Only the leading process has one."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from etils import epath

from yolojax.config import Config
from yolojax.errors import UserError
from yolojax.files import numbered_folder
from yolojax.training import folder as run_folder
from yolojax.training.checkpoints import Checkpoints
from yolojax.training.lock import locked
from yolojax.training.log import Log
from yolojax.training.optimizer import State
from yolojax.training.packing import Packing
from yolojax.training.progress import Progress


@dataclass
class Records:
    folder: epath.Path
    checkpoints: Checkpoints
    log: Log


@contextlib.contextmanager
def opened(config: Config, packing: Packing, fresh: State, steps: int) -> Iterator[tuple[Records, State, Progress]]:
    """Take the folder, and find where the run in it stands."""
    folder = epath.Path(config.out) if config.out else numbered_folder("train")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        run_folder.claim(folder, config)
        if not (folder / run_folder.CONFIG).exists():  # first, since it marks all else here as this run's
            run_folder.write_config(folder, config)
        checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS, packing)
        state, progress = checkpoints.restore(fresh)
        if progress.step > steps:
            raise UserError(f"{folder} has already trained for more than {config.epochs} epochs; raise --epochs")
        run_folder.write_config(folder, config)
        with contextlib.closing(Log(folder, progress.step, steps, config.epochs)) as log:
            try:
                yield Records(folder, checkpoints, log), state, progress
            finally:
                checkpoints.wait()
