"""The work of `predict`: one stream of results, which are drawn on threads and handed in order to each writer."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from rich.progress import track

from yolojax.base.console import console, shows_bars
from yolojax.base.errors import BadFile, UserError
from yolojax.base.threads import CORES, map_ahead
from yolojax.data.images import ImageArray
from yolojax.inference import camera, video, writers
from yolojax.inference.inputs import Source, pass_over
from yolojax.inference.predictor import Predictor
from yolojax.inference.video import Frame
from yolojax.inference.window import Window
from yolojax.inference.writers import Destinations, Result, Write

DRAWING_THREADS = min(CORES, 8)


def predict(predictor: Predictor, sources: Sequence[Source], wanted: Destinations, skip_bad: bool) -> list[str]:
    """Write what is wanted, and return a summary."""
    live = any(source.camera is not None for source in sources)
    tally = _Tally()
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(Window())) if wanted.show else None
        folder = writers.make_folder(wanted.out) if wanted.draw or wanted.labels else None
        sinks = [*map(stack.enter_context, _writers(folder, wanted, predictor.classes)), tally.add]
        stream = stack.enter_context(contextlib.closing(results(predictor, sources, skip_bad)))
        if wanted.draw or window:
            draw = functools.partial(_drawn, folder if wanted.draw else None)
            drawn = map_ahead(draw, stream, 0 if live else DRAWING_THREADS, DRAWING_THREADS)
            stream = stack.enter_context(contextlib.closing(drawn))
        try:
            _deliver(_with_progress(stream, sources), sinks, window)
        except (KeyboardInterrupt, UserError) as stop:
            stack.close()  # the results so far are sound, so their files are finished and kept
            if not (live and isinstance(stop, KeyboardInterrupt)):  # which is how a camera's recording ends
                raise
    return [str(tally), *(f"Wrote {path}" for path in (folder, wanted.json) if path)]


def _writers(
    folder: Path | None, wanted: Destinations, classes: Sequence[str]
) -> Iterator[contextlib.AbstractContextManager[Write]]:
    if wanted.json:
        yield writers.json_writer(Path(wanted.json))
    if folder and wanted.labels:
        yield writers.DATA_SET_WRITERS[wanted.labels](folder / writers.DATA_SET, classes)
    if folder and wanted.draw:
        yield writers.drawn_video_writer(folder)


def _drawn(folder: Path | None, result: Result) -> Result:
    """Images are saved here too, as their order does not matter."""
    result = result._replace(drawn=result.found.draw())
    if folder and not result.frame:
        writers.save_drawn_image(folder, result)
    return result


def _with_progress(stream: Iterable[Result], sources: Sequence[Source]) -> Iterable[Result]:
    counts = [source.clip.frames if source.clip else 1 for source in sources]
    total = sum(counts) if all(counts) else None
    return track(stream, "Detecting", total, console=console, transient=True, disable=not shows_bars())


def _deliver(stream: Iterable[Result], sinks: Sequence[Write], window: Window | None) -> None:
    for result in stream:
        for write in sinks:
            write(result)
        if window:
            window.show(result)
            if window.dismissed:
                return


class _Tally:
    def __init__(self) -> None:
        self._pictures: collections.Counter[str] = collections.Counter()
        self._objects: collections.Counter[str] = collections.Counter()

    def add(self, result: Result) -> None:
        self._pictures["frames" if result.frame else "images"] += 1
        self._objects.update(result.found.names)

    def __str__(self) -> str:
        pictures = ", ".join(f"{kind}: {count:,}" for kind, count in self._pictures.items()) or "images: 0"
        objects = ", ".join(f"{name} {count:,}" for name, count in self._objects.most_common()) or "nothing"
        return f"{pictures.capitalize()}. Found: {objects}."


def results(predictor: Predictor, sources: Sequence[Source], skip_bad: bool) -> Generator[Result]:
    """In order. Images that follow one another share batches."""
    for are_images, group in itertools.groupby(sources, lambda source: source.clip is None):
        if are_images:
            yield from _of_images(predictor, collections.deque(group), skip_bad)
        else:
            for source in group:
                yield from (_of_video if source.camera is None else _of_camera)(predictor, source, skip_bad)


def _of_images(predictor: Predictor, waiting: collections.deque[Source], skip_bad: bool) -> Iterator[Result]:
    """A file whose header is sound can still fail to decode. That ends the stream, which starts again without it."""
    while waiting:
        try:
            paths = [source.path for source in waiting]
            for found in predictor.stream(paths) if len(paths) > 1 else predictor(paths):
                yield Result(waiting.popleft(), found)
        except BadFile as error:
            pass_over(error, skip_bad)
            waiting.remove(next(source for source in waiting if source.path == error.problem.file))


def _of_video(predictor: Predictor, source: Source, skip_bad: bool) -> Iterator[Result]:
    assert source.clip is not None
    frames = _until_broken(video.read_frames(Path(source.path), source.clip), skip_bad)
    in_flight: collections.deque[Frame] = collections.deque()  # `itertools.tee` would keep dozens more alive

    def pixels(frame: Frame) -> ImageArray:
        in_flight.append(frame)
        return ImageArray(frame.pixels)  # a plain array would be copied

    for found in predictor.stream(map(pixels, frames)):
        yield Result(source, found, in_flight.popleft())


def _of_camera(predictor: Predictor, source: Source, skip_bad: bool) -> Iterator[Result]:
    assert source.camera is not None and source.clip is not None
    predictor.one(np.zeros(source.clip.shape, np.uint8))  # compile before the clock starts
    for frame in _until_broken(camera.read_frames(source.camera), skip_bad):
        yield Result(source, predictor.one(frame.pixels), frame)


def _until_broken(frames: Iterator[Frame], skip_bad: bool) -> Iterator[Frame]:
    try:
        yield from frames
    except BadFile as error:
        pass_over(error, skip_bad)
