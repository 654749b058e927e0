"""One live run for each folder. A killed run never leaves its folder locked."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from yolojax.base import buckets
from yolojax.base.errors import UserError
from yolojax.base.files import is_remote

RENEWAL_SECONDS = 10.0
_TRUSTED, _ABANDONED = 2, 3  # renewal times: the holder doubts its lease before a newcomer may take it

_IN_USE = "another run is using this folder; stop it, or choose another --out"


@contextlib.contextmanager
def locked(folder: epath.Path) -> Iterator[Callable[[], None]]:
    """Gives a function to call before each write, which raises if the folder is no longer this run's."""
    if is_remote(folder):
        with contextlib.closing(_Lease(folder)) as lease:
            buckets.forget_listings(str(folder))
            yield lease.check
        return
    try:
        with filelock.FileLock(folder / ".lock", timeout=0):
            yield lambda: None
    except filelock.Timeout:
        raise UserError(f"{folder}: {_IN_USE}") from None


class _Lease:
    """Buckets have no locks, so the holder keeps rewriting an object, and a newcomer watches whether it changes.

    Each write is on condition that the object is still as it was read, so nobody overwrites a rival.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder, self._path, self._name = folder, str(folder / ".lock"), uuid.uuid4().hex
        self._lost, self._renewed = False, 0.0
        self._renewing, self._released = threading.Lock(), threading.Event()
        self._take()
        self._renewer = threading.Thread(target=self._hold, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        """Costs no request while the renewals succeed."""
        if not self._lost and not self._trusted():
            try:
                self._renew()
            except (OSError, buckets.Unreachable) as error:
                raise UserError(f"cannot tell whether {self._folder} is still this run's: {error}") from None
        if self._lost:
            raise UserError(f"{self._folder}: another run has taken this folder over, so this one stops")

    def close(self) -> None:
        self._released.set()
        self._renewer.join(_ABANDONED * RENEWAL_SECONDS)

    def _take(self) -> None:
        seen = found = self._read()
        for _ in range(10 * _ABANDONED):
            if found.content and found == seen:
                time.sleep(RENEWAL_SECONDS / 10)
                found = self._read()
        if found.content and found != seen:
            raise UserError(f"{self._folder}: {_IN_USE}")
        self._write(found)
        time.sleep(RENEWAL_SECONDS / 10)  # of two that start together, one stays
        if not self._is_ours(self._read()):
            raise UserError(f"{self._folder}: {_IN_USE}")

    def _hold(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS) and not self._lost:
            with contextlib.suppress(OSError, buckets.Unreachable):  # `check` minds it, if it lasts
                self._renew()
        with contextlib.suppress(OSError, buckets.Unreachable):  # then it lapses
            if self._is_ours(found := self._read()):
                buckets.delete(self._path, found.generation)

    def _renew(self) -> None:
        with self._renewing:
            if self._is_ours(found := self._read()) and not self._write(found):
                found = self._read()
            self._lost |= not self._is_ours(found)

    def _trusted(self) -> bool:
        return 0 <= time.time() - self._renewed < _TRUSTED * RENEWAL_SECONDS  # other clocks stop while a machine sleeps

    def _is_ours(self, found: buckets.Part) -> bool:
        return found.content.startswith(self._name.encode())

    def _read(self) -> buckets.Part:
        try:
            return buckets.read(self._path)
        except FileNotFoundError:
            return buckets.Part(b"", 0, generation="0")

    def _write(self, over: buckets.Part) -> bool:
        """False if someone wrote first. That may be this run, if an answer was lost and the request sent again."""
        started = time.time()
        if written := buckets.write(self._path, f"{self._name} {started}".encode(), over.generation):
            self._renewed = started
        return written
