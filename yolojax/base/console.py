"""Messages for the user. They are printed only while a command, or `fit`, is `speaking`; otherwise they are logged."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)  # text stays text
_aloud = ContextVar("aloud", default=False)


@contextlib.contextmanager
def speaking(aloud: bool = True) -> Iterator[None]:
    token, stand_in = _aloud.set(aloud), logging.StreamHandler()
    if not logging.root.handlers:  # or Orbax would configure logging for good, ahead of the user
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        _aloud.reset(token)
        logging.root.removeHandler(stand_in)


def say(*lines: str, level: int = logging.INFO) -> None:
    for line in lines:
        if _aloud.get():
            console.print(line)
        else:
            logging.getLogger("yolojax").log(level, "%s", line)


def warn(*lines: str) -> None:
    say(*lines, level=logging.WARNING)


def shows_bars() -> bool:
    return _aloud.get() and console.is_terminal
