"""How commands take Ctrl-C and SIGTERM.

Left to itself, Python acts on a signal only once a compilation has returned, and drops a KeyboardInterrupt that is
raised inside a callback, such as the one that JAX gives the garbage collector.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

SHOW_CURSOR = "\x1b[?25h\n"  # a progress bar hides it


@dataclass(frozen=True)
class Exit:
    """A handler that ends the process at once. Every file is written so as to survive that."""

    status: int
    message: str

    def __call__(self, *_: object) -> NoReturn:
        with contextlib.suppress(OSError):
            os.write(2, f"{SHOW_CURSOR if os.isatty(2) else ''}{self.message}\n".encode())
        os._exit(self.status)


@contextlib.contextmanager
def handled(number: int, handler: Callable[[int, Any], Any]) -> Iterator[Any]:
    """Gives the handler that was there before. Only the main thread can take signals, so in others it does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield None
        return
    previous = signal.signal(number, handler)
    try:
        yield previous
    finally:
        signal.signal(number, previous)


@contextlib.contextmanager
def prompt_exits() -> Iterator[None]:
    """A thread carries out each `Exit`, whatever the main thread is busy with."""

    def watch() -> None:
        with receiver:
            while number := receiver.recv(1):
                if isinstance(handler := signal.getsignal(number[0]), Exit):
                    handler()

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    # Its end is waited for: a thread that collects JAX's arrays while Python shuts down aborts the process.
    with ThreadPoolExecutor(1) as watcher, sender, contextlib.ExitStack() as stack:
        watcher.submit(watch)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        yield


@contextlib.contextmanager
def unwinding_on_interrupt() -> Iterator[None]:
    """Ctrl-C raises KeyboardInterrupt, so that open files are finished. One that is dropped is raised again."""

    def again(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        else:
            usual(dropped)

    usual, sys.unraisablehook = sys.unraisablehook, again
    try:
        with handled(signal.SIGINT, signal.default_int_handler):
            yield
    finally:
        sys.unraisablehook = usual


class Stopped(BaseException):
    """A signal ended a run, which has a checkpoint of its last step. `args[0]` is the exit status for that."""


def pass_on(number: int) -> None:
    """Let a signal that was held back act now, unless a command is there to end the process in good order."""
    if not isinstance(signal.getsignal(number), Exit):
        signal.raise_signal(number)
