"""Video files, read and written a frame at a time."""

import threading
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from jaxtyping import Float, UInt8

from yolojax.base.errors import BadFile
from yolojax.base.threads import map_ahead
from yolojax.data.decoding import turned
from yolojax.data.headers import Turn
from yolojax.data.tones import eight_bit_rgb
from yolojax.inference.demuxing import first_frame, numbered_frames, video_stream

Pixels = UInt8[np.ndarray, "h w 3"]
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
    with video_stream(path) as stream:
        if any(entry.pos + entry.size > stream.container.size for entry in stream.index_entries[-1:]):
            raise BadFile(str(path), "the video is truncated")
        if (first := first_frame(stream)) is None:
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
    for number, frame in numbered_frames(path):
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
