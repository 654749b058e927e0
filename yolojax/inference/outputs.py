"""Where `predict` writes, and the drawn images and videos themselves."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from yolojax.data import files
from yolojax.errors import UserError
from yolojax.files import numbered_folder
from yolojax.inference.labels import Write
from yolojax.inference.results import Result
from yolojax.inference.sources import RESULTS_MARK, Source
from yolojax.inference.video import VideoWriter
from yolojax.plots.draw import save_image

DATA_SET = "model-labelled"


class Wanted(NamedTuple):
    out: str | None
    json: str | None
    labels: str | None  # the format of a data set
    draw: bool
    show: bool


def drawn_path(folder: Path, source: Source) -> Path:
    own = Path(source.path).suffix
    suffix = ".mp4" if source.clip else own if own.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
    return folder / (source.stem + suffix)


def refuse_overwriting(wanted: Wanted, sources: Sequence[Source], weights: str) -> None:
    """Only earlier results are replaced: never an input, a data set, or a picture in a folder of the user's own."""
    if remote := [path for path in (wanted.out, wanted.json) if path and files.is_remote(path)]:
        raise UserError(f"{remote[0]}: predict writes to a local disk only")
    drawn = [drawn_path(Path(wanted.out), source) for source in sources] if wanted.out and wanted.draw else []
    inputs = {Path(path).resolve() for path in (weights, *(source.path for source in sources))}
    for path in [*drawn, *map(Path, filter(None, [wanted.json]))]:
        if path.resolve() in inputs:
            raise UserError(f"{path}: is an input, and the results would overwrite it; write them elsewhere")
    if wanted.out:
        protected = [] if Path(wanted.out, RESULTS_MARK).exists() else drawn
        for path in protected + [Path(wanted.out, DATA_SET)] * bool(wanted.labels):
            if path.exists():
                raise UserError(f"{path}: is there already, and is not overwritten; choose another --out")


def make_folder(out: str | None) -> Path:
    folder = Path(out or numbered_folder("predict"))
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / RESULTS_MARK).touch()
    return folder


def save_drawn_image(folder: Path, result: Result) -> None:
    """Any thread may call this."""
    assert result.drawn is not None
    save_image(_with_parent(drawn_path(folder, result.source)), result.drawn)


@contextlib.contextmanager
def drawn_video_writer(folder: Path) -> Iterator[Write]:
    """A file for each video or camera, which is playable however the run ends."""
    writer: VideoWriter

    def write(result: Result) -> None:
        nonlocal writer
        if result.frame and result.source.clip and result.drawn is not None:
            if result.frame.number == 0:
                unfinished.close()
                writer = VideoWriter(_with_parent(drawn_path(folder, result.source)), result.source.clip)
                unfinished.callback(writer.close)
            writer.write(result.frame._replace(pixels=result.drawn))

    with contextlib.ExitStack() as unfinished:
        yield write


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
