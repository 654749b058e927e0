"""Video files, read and written a frame at a time."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from jaxtyping import UInt8

from yolojax.data.problems import BadFile
from yolojax.prefetch import map_ahead

Pixels = UInt8[np.ndarray, "h w 3"]

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
)
USUAL_RATE = Fraction(25)
H264 = {"preset": "veryfast", "crf": "20"}
# Old cameras write tags that are not UTF-8. PyAV 19, which needs Python 3.12, takes them unasked.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class Frame(NamedTuple):
    pixels: Pixels  # upright RGB
    number: int
    time: Fraction  # seconds after the first frame
    duration: Fraction


class Clip(NamedTuple):
    """What a copy must keep to play like the original."""

    rate: Fraction  # frames a second, on average
    tick: Fraction  # seconds; every frame's time is a whole number of them
    pixel_aspect: Fraction = Fraction(1)
    frames: int = 0  # if the file says
    shape: tuple[int, ...] = ()  # of a camera's frames


def probe(path: Path) -> Clip:
    """Refuses a file that is cut short, or whose first frame cannot be decoded."""
    with _video_stream(path) as stream:
        if any(entry.pos + entry.size > stream.container.size for entry in stream.index_entries[-1:]):
            raise BadFile(str(path), "the video is truncated")
        if (first := next(stream.container.decode(stream), None)) is None:
            raise BadFile(str(path), "the video has no frames")
        aspect = Fraction(stream.sample_aspect_ratio or 1)
        upright_aspect = 1 / aspect if _quarter_turns(first) % 2 else aspect
        rate = Fraction(stream.guessed_rate or USUAL_RATE)
        return Clip(rate, Fraction(stream.time_base), upright_aspect, stream.frames)


def read_frames(path: Path, clip: Clip) -> Iterator[Frame]:
    with _video_stream(path) as stream:
        stream.codec_context.thread_type = "AUTO"
        start, time, duration = None, Fraction(0), Fraction(0)
        for number, (frame, pixels) in enumerate(map_ahead(_upright, stream.container.decode(stream), 2, threads=1)):
            stamp = (frame.pts or 0) * clip.tick
            start = stamp if start is None else start
            time = stamp - start if stamp - start > time else time + duration  # stamps can be missing, or go back
            duration = frame.duration * clip.tick or 1 / clip.rate
            yield Frame(pixels, number, time, duration)


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    try:
        # An absolute path is never taken for one of FFmpeg's protocols.
        with av.open(str(path.absolute()), **ANY_TAGS) as container:
            if not container.streams.video:
                raise BadFile(str(path), "holds no video")
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise BadFile(str(path), f"is broken, or not a video ({error.strerror})") from None


def _quarter_turns(frame: av.VideoFrame) -> int:
    """Phones store frames as the sensor saw them, with a note of how far to turn them anticlockwise."""
    return round(frame.rotation / 90)


def _upright(frame: av.VideoFrame) -> tuple[av.VideoFrame, Pixels]:
    return frame, np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), _quarter_turns(frame)))


class VideoWriter:
    """H.264 in 4:2:0, which every player takes. The encoder works on threads of its own."""

    def __init__(self, path: Path, clip: Clip) -> None:
        self._clip = clip
        self._durations: dict[int, int] = {}  # by time, for frames still in the encoder, which forgets them
        self._container = av.open(str(path.absolute()), "w", "mp4")
        self._stream = self._container.add_stream("libx264", clip.rate, H264, time_base=clip.tick)
        self._encoder = encoder = self._stream.codec_context
        encoder.pix_fmt, encoder.thread_type, encoder.sample_aspect_ratio = "yuv420p", "FRAME", clip.pixel_aspect
        encoder.max_b_frames = 0  # with reordered frames, MP4 misstates the length of a clip of uneven rate
        encoder.colorspace, encoder.color_range = Colorspace.ITU709, ColorRange.MPEG
        encoder.color_primaries, encoder.color_trc = ColorPrimaries.BT709, ColorTrc.BT709

    def write(self, frame: Frame) -> None:
        image = av.VideoFrame.from_ndarray(_with_even_sides(frame.pixels), format="rgb24")
        if not self._encoder.is_open:
            self._encoder.width, self._encoder.height = image.width, image.height
        image = image.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG)
        image.time_base, image.pts = self._clip.tick, round(frame.time / self._clip.tick)
        self._durations[image.pts] = round(frame.duration / self._clip.tick)
        self._encode(image)

    def close(self) -> None:
        with self._container:
            if self._encoder.is_open:
                self._encode(None)

    def _encode(self, image: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(image):
            packet.duration = self._durations.pop(packet.pts or 0)
            self._container.mux(packet)


def _with_even_sides(pixels: Pixels) -> Pixels:
    """4:2:0 needs them, so an odd side repeats its last line."""
    rows, columns = (side % 2 for side in pixels.shape[:2])
    return np.pad(pixels, [(0, rows), (0, columns), (0, 0)], "edge") if rows or columns else pixels
