"""From a video file to its frames as stored, past any that are damaged."""

import contextlib
import functools
import heapq
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from yolojax.base.console import say
from yolojax.base.errors import BadFile

# Old cameras write tags that are not UTF-8. PyAV 19, which needs Python 3.12, takes them unasked.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}

_LISTS = {"concat", "dash", "hls", "imf", "sdp", "vobsub"}  # formats that name other files, or hosts
_TEXT = {"adf", "bin", "idf", "tty", "xbin"}  # FFmpeg would draw it
_STILLS = {"ico", "image2", "image2pipe"}  # and those named `*_pipe`, though JPEGs in a row are a camera's video
_LONGEST_GAP = 250  # frames; a longer one is taken for a clock that was set anew


class NotAVideo(BadFile):
    """In no format that is read as a video, or only sound."""


@contextlib.contextmanager
def video_stream(path: Path) -> Iterator[Any]:
    """FFmpeg gets the contents alone, and no protocol with which to open anything else."""
    options = {"protocol_whitelist": "none", "format_whitelist": _video_formats()}
    refusal: type[BadFile] = NotAVideo
    try:
        with io.FileIO(path) as file:
            file.name = "contents"  # or FFmpeg would guess from the suffix
            with av.open(file, "r", container_options=options, **ANY_TAGS) as container:
                stream = container.streams.best("video")
                if stream is None or stream.disposition & Disposition.attached_pic:
                    raise NotAVideo(str(path), "holds no video")
                if stream.codec_context is None:
                    raise BadFile(str(path), "is a video in a codec that FFmpeg cannot decode")
                refusal = BadFile
                yield stream
    except (av.FFmpegError, OSError) as error:
        raise refusal(str(path), f"is broken, or not a video ({error.strerror})") from None


@functools.cache
def _video_formats() -> str:
    stills = {name for name in av.formats_available if name.endswith("_pipe")} - {"jpeg_pipe"}
    return ",".join(av.formats_available - stills - _STILLS - _TEXT - _LISTS)


def first_frame(stream: Any) -> av.VideoFrame | None:
    return next(_decoded(stream, _Ledger(stream)), None)


def numbered_frames(path: Path) -> Iterator[tuple[int, av.VideoFrame]]:
    """Each with its place in the video. Those that cannot be decoded are counted in a note."""
    with video_stream(path) as stream:
        ledger = _Ledger(stream)
        stream.codec_context.thread_type = "AUTO"
        for frame in _decoded(stream, ledger):
            yield ledger.place(frame), frame
    # While a decoder's threads are emptied, an error takes all the frames after it along.
    for frame in _last_frames(path, ledger):
        yield ledger.place(frame), frame
    ledger.close()
    if ledger.lost:
        say(f"Note: {path}: {ledger.lost:,} of its {ledger.shown + ledger.lost:,} frames could not be decoded.")


class _Ledger:
    """Finds lost frames by their times, since threads report an error late, and one error can cost many frames."""

    def __init__(self, stream: Any) -> None:
        self.shown = self.lost = 0
        self.awaited: list[int] = []  # a heap of the times that went into the decoder and have not come out
        self._last: av.VideoFrame | None = None
        self._in_order = True  # or the times are only those of decoding, as in AVI, and say nothing
        self._steady = stream.container.format.name == "mpegts"  # so a gap in time shows packets that never came
        # A sound video has packets that give no frame too, such as second fields. So a gap counts only from an error
        # until the second key frame after it. AV1 has none such, and its decoder passes over damage without a word.
        self._doubt = math.inf if stream.codec_context.codec.canonical_name == "av1" else 0

    def send(self, packet: av.Packet) -> None:
        if packet.pts is not None and not packet.is_discard:
            heapq.heappush(self.awaited, packet.pts)
        if packet.is_corrupt:
            self._doubt = max(self._doubt, 2)

    def fail(self, packet: av.Packet) -> None:
        self._doubt = max(self._doubt, 2)
        self.lost += not self._in_order or (packet.pts is None and not self.awaited)  # a raw stream has no times

    def place(self, frame: av.VideoFrame) -> int:
        if frame.pts is not None:
            missing = self._missing_before(frame.pts)
            self.lost += missing if self._doubt > 0 and self._in_order else 0
        self._last, self._doubt = frame, self._doubt - frame.key_frame
        self.shown += 1
        return self.shown + self.lost - 1

    def close(self) -> None:
        self.lost += len(self.awaited) if self._doubt > 0 and self._in_order else 0

    def _missing_before(self, time: int) -> int:
        missing = 0
        while self.awaited and self.awaited[0] <= time:
            missing += heapq.heappop(self.awaited) < time
        if self._last is not None and self._last.pts is not None:
            self._in_order &= self._steady or time >= self._last.pts
            if self._steady and self._last.duration:
                gap = round((time - self._last.pts) / self._last.duration) - 1
                return gap if 0 <= gap < _LONGEST_GAP else missing
        return missing


def _decoded(stream: Any, ledger: _Ledger, again: bool = False) -> Iterator[av.VideoFrame]:
    for packet in stream.container.demux(stream):
        if not again:
            ledger.send(packet)
        try:
            frames = packet.decode()
        except av.FFmpegError:
            ledger.fail(packet)
        else:
            yield from frames


def _last_frames(path: Path, ledger: _Ledger) -> Iterator[av.VideoFrame]:
    """Those still awaited, decoded again on one thread."""
    if ledger.awaited:
        with video_stream(path) as stream, contextlib.suppress(av.FFmpegError):
            stream.codec_context.thread_count = 1
            stream.container.seek(ledger.awaited[0] - round(1 / stream.time_base), stream=stream)
            yield from (frame for frame in _decoded(stream, ledger, again=True) if frame.pts in ledger.awaited)
