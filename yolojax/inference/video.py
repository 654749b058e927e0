"""Video files, read and written a frame at a time. Reading goes on past frames that are damaged."""

import contextlib
import functools
import heapq
import io
import math
import threading
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.stream import Disposition
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from jaxtyping import Float

from yolojax.base.console import say
from yolojax.base.errors import BadFile
from yolojax.base.threads import map_ahead
from yolojax.data.dataset import Pixels
from yolojax.data.headers import Turn
from yolojax.data.images import turned
from yolojax.data.tones import eight_bit_rgb

Matrix = Float[np.ndarray, "2 2"]  # takes a stored pixel's x and y to where it is shown

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"}
    | {".264", ".265", ".3g2", ".asf", ".h265", ".hevc", ".m2ts", ".mjpeg", ".mjpg", ".mxf", ".ogv", ".vob", ".y4m"}
)
USUAL_RATE = Fraction(25)
H264 = {"preset": "veryfast", "crf": "20"}
HDR_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
UNTURNED = np.eye(2)

# It takes two seconds to build its table of colours, so all frames share one.
_from_hdr, _hdr_lock = VideoReformatter(), threading.Lock()

_LISTS = {"concat", "dash", "hls", "imf", "sdp", "vobsub"}  # formats that name other files, or hosts
_TEXT = {"adf", "bin", "idf", "tty", "xbin"}  # FFmpeg would draw it
_STILLS = {"ico", "image2", "image2pipe"}  # and those named `*_pipe`, though JPEGs in a row are a camera's video
_LONGEST_GAP = 250  # frames; a longer one is taken for a clock that was set anew


class NotAVideo(BadFile):
    """In no format that is read as a video, or only sound."""


class Frame(NamedTuple):
    pixels: Pixels  # upright RGB
    number: int  # its place in the video, counting frames that could not be decoded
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
    """Refuses a file that is cut short, or of which no frame can be decoded."""
    with _video_stream(path) as stream:
        if any(entry.pos + entry.size > stream.container.size for entry in stream.index_entries[-1:]):
            raise BadFile(str(path), "the video is truncated")
        if (first := next(_decoded(stream, _Ledger(stream)), None)) is None:
            raise BadFile(str(path), "the video has no frames that can be decoded")
        aspect = Fraction(stream.sample_aspect_ratio or 1)
        upright_aspect = 1 / aspect if _nearest_turn(_display_matrix(first, UNTURNED)).transpose else aspect
        rate = Fraction(stream.guessed_rate or USUAL_RATE)
        return Clip(rate, Fraction(stream.time_base), upright_aspect, stream.frames)


def read_frames(path: Path, clip: Clip) -> Iterator[Frame]:
    """As a player shows them."""
    start, time, duration = None, Fraction(0), Fraction(0)
    for (number, frame, _), pixels in map_ahead(_upright, _stored_frames(path), 2, threads=1):
        stamp = (frame.pts or 0) * clip.tick
        start = stamp if start is None else start
        time = stamp - start if stamp - start > time else time + duration  # stamps can be missing, or go back
        duration = frame.duration * clip.tick or 1 / clip.rate
        yield Frame(pixels, number, time, duration)


class _Stored(NamedTuple):
    number: int
    frame: av.VideoFrame
    matrix: Matrix


def _stored_frames(path: Path) -> Iterator[_Stored]:
    """A matrix holds until the next. It is seldom read, since side data keeps a frame alive until it is collected."""
    matrix, rotation = UNTURNED, None
    for number, frame in _numbered_frames(path):
        if frame.rotation != rotation:
            matrix, rotation = _display_matrix(frame, matrix), frame.rotation
        yield _Stored(number, frame, matrix)


def _display_matrix(frame: av.VideoFrame, default: Matrix) -> Matrix:
    """Phones store frames as the sensor saw them, with a note of how to turn and mirror them."""
    if (stated := frame.side_data.get("DISPLAYMATRIX")) is None:
        return default
    matrix = np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True) if np.linalg.det(matrix) else default


def _nearest_turn(matrix: Matrix) -> Turn:
    transpose = bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))
    x, y = (matrix[:, ::-1] if transpose else matrix).diagonal().tolist()
    return Turn(transpose, x < 0, y < 0)


def _upright(stored: _Stored) -> tuple[_Stored, Pixels]:
    pixels, matrix = _rgb(stored.frame), stored.matrix
    turn = _nearest_turn(matrix)
    if np.abs(matrix).min() < np.sin(np.radians(1)):
        return stored, turned(pixels, turn)
    size = np.array(pixels.shape[1::-1])  # any other angle turns about the centre, and cuts off the corners
    shown = size[::-1] if turn.transpose else size
    return stored, cv2.warpAffine(pixels, np.c_[matrix, (shown - 1 - matrix @ (size - 1)) / 2], shown.tolist())


def _rgb(frame: av.VideoFrame) -> Pixels:
    if frame.color_trc in HDR_CURVES:
        with _hdr_lock:
            frame = _from_hdr.reformat(
                frame, format="rgb24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709
            )
    transparent = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
    return eight_bit_rgb(frame.to_ndarray(format="rgba" if transparent else "rgb24"))


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    """FFmpeg gets the contents alone, and no protocol with which to open anything else."""
    options = {"protocol_whitelist": "none", "format_whitelist": _video_formats()}
    refusal: type[BadFile] = NotAVideo
    try:
        with io.FileIO(path) as file:
            file.name = "contents"  # or FFmpeg would guess from the suffix
            with av.open(file, "r", container_options=options) as container:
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


def _numbered_frames(path: Path) -> Iterator[tuple[int, av.VideoFrame]]:
    """Each with its place in the video. Those that cannot be decoded are counted in a note."""
    with _video_stream(path) as stream:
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
        with _video_stream(path) as stream, contextlib.suppress(av.FFmpegError):
            stream.codec_context.thread_count = 1
            stream.container.seek(ledger.awaited[0] - round(1 / stream.time_base), stream=stream)
            yield from (frame for frame in _decoded(stream, ledger, again=True) if frame.pts in ledger.awaited)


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
