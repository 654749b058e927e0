"""Requests to save or to stop, from signals, callbacks and the clock. They pass through the step to every host."""

import contextlib
import enum
import signal
import time
from collections.abc import Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from yolojax.base import devices, signals
from yolojax.training import cluster


class Request(enum.IntEnum):
    NONE = 0
    SAVE = 1
    FINISH = 2  # end here, with the weights so far
    INTERRUPT = 128 + signal.SIGINT  # as exit statuses
    TERMINATE = 128 + signal.SIGTERM


class Requests:
    def __init__(self, mesh: Mesh, save_seconds: float) -> None:
        self._arrays = {
            request: devices.put(np.full(mesh.size, request, np.int32), devices.split(mesh)) for request in Request
        }
        self.own, self._save_seconds, self._saved = Request.NONE, save_seconds, time.monotonic()

    def current(self) -> jax.Array:
        """This host's request, once for each of its devices."""
        due = cluster.is_leader() and time.monotonic() - self._saved >= self._save_seconds
        return self._arrays[max(self.own, Request.SAVE if due else Request.NONE)]

    def saved(self) -> None:
        self._saved = time.monotonic()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """A second Ctrl-C stops at once."""

        def note(number: int, frame: object) -> None:
            if 128 + number == self.own == Request.INTERRUPT and callable(before):
                before(number, frame)
            self.own = Request(128 + number)

        with signals.handled(signal.SIGINT, note) as before, signals.handled(signal.SIGTERM, note):
            yield
