"""Frames from a camera, stamped by the clock."""

import contextlib
import itertools
import time
from collections.abc import Generator
from fractions import Fraction

import cv2

from yolojax.base.errors import BadFile
from yolojax.inference.video import USUAL_RATE, Clip, Frame

CLIP = Clip(USUAL_RATE, tick=Fraction(1, 1000))


def probe(index: int) -> Clip:
    with contextlib.closing(read_frames(index)) as frames:
        return CLIP._replace(shape=next(frames).pixels.shape)


def read_frames(index: int) -> Generator[Frame]:
    """Frames that pass while the caller is busy are dropped, so the view stays live and a recording keeps time."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # each back end would announce its failure
    camera = cv2.VideoCapture(index)
    try:
        camera.set(cv2.CAP_PROP_BUFFERSIZE, 1)
        start, ticks = 0.0, -1
        for number in itertools.count():
            arrived, bgr = camera.read()
            if not arrived:
                cause = "stopped sending frames" if number else "cannot be opened; is it connected, and free?"
                raise BadFile(f"camera {index}", cause)
            start = start or time.monotonic()
            ticks = max(int((time.monotonic() - start) / CLIP.tick), ticks + 1)
            yield Frame(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), number, ticks * CLIP.tick, 1 / CLIP.rate)
    finally:
        camera.release()
