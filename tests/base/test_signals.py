"""Ctrl-C and SIGTERM, where Python alone would be late or would lose them."""

import signal
import threading

import pytest

from tests.support import TINY_RUN, finish, start
from yolojax.base import signals

SETUP = "import gc, os, signal, time\nfrom yolojax.training import run\nfrom yolojax.inference import pipeline\n"
# Both stand in for work: a call that holds the main thread as a compilation does, and a collector's callback.
DURING = {
    "compiling": """
import ctypes, threading
def work(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
    os.kill(os.getpid(), {number})
    ctypes.CDLL(None).sleep(600)
""",
    "collecting": """
def work(*_):
    gc.callbacks.append(lambda *_: gc.callbacks.pop() and signal.raise_signal({number}))
    gc.collect()
    for _ in range(6000):
        time.sleep(0.1)
""",
}


@pytest.mark.parametrize(
    ("during", "number", "status"),
    [("compiling", signal.SIGINT, 130), ("collecting", signal.SIGINT, 130), ("compiling", signal.SIGTERM, 75)],
)
def test_a_signal_before_the_first_step_ends_the_run_at_once(scenes, tmp_path, during, number, status):
    prelude = SETUP + DURING[during].format(number=int(number)) + "run.make_step = work"
    said = finish(start("train", *TINY_RUN, "--data", scenes, "--out", tmp_path, prelude=prelude), status, timeout=300)
    assert "Traceback" not in said


def test_a_dropped_ctrl_c_still_ends_a_prediction(tiny_run, scenes, tmp_path):
    prelude = SETUP + DURING["collecting"].format(number=int(signal.SIGINT)) + "pipeline._Tally.add = work"
    arguments = tiny_run, scenes / "images/val", "--no-draw", "--json", tmp_path / "found.json"
    finish(start("predict", *arguments, prelude=prelude), 130, timeout=300)
    assert (tmp_path / "found.json").read_text().endswith("]\n")


def test_the_watching_thread_has_ended_before_the_process_does():
    before = threading.enumerate()
    with signals.prompt_exits():
        (watcher,) = set(threading.enumerate()) - set(before)
    assert not watcher.is_alive()
