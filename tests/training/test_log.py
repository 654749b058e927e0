"""`metrics.jsonl` and TensorBoard's events, when files are damaged and writes fail."""

import json
import struct
import subprocess
import sys
import threading

import pytest
from etils import epath
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import RecordWriter

from tests.bucket import ROOT, bucket  # noqa: F401
from tests.support import finish
from yolojax.training.log import Log

# ruff: noqa: F811

LOGGER = """
import logging, time
from etils import epath
from tests.training.test_log import line
from yolojax.base.console import speaking
from yolojax.training import log
logging.disable()
log.FLUSH_SECONDS, log.CLOSING_SECONDS = 0.05, 3
with speaking():
    logger = log.Log(epath.Path("gs://bucket/run"), 0, 30, 1)
    for step in range(1, 31):
        logger.write(line(step))
        time.sleep(0.02)
    logger.close()
"""


def line(step):
    return {"step": step, "epoch": 1, "loss": step / 4, "images_per_second": 8.0, "ap": None}


def text(*steps):
    return "".join(json.dumps(line(step)) + "\n" for step in steps).encode()


def records_in(folder):
    (file,) = folder.glob("events.out.tfevents.*")
    content, records = file.read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        records.append(content[12 : 12 + length])
        content = content[16 + length :]
    return file, records


def losses_in(folder):
    events = map(Event.FromString, records_in(folder)[1])
    return {event.step: value.simple_value for event in events for value in event.summary.value if value.tag == "loss"}


@pytest.mark.parametrize(
    "bad",
    [
        *(b"\n", b" \r\n\n", b'{"step": 2, "lo\n', b'{"step": 2, "lo', b"\0\0\0", b"\xff\xfe\n", b"7\n", b"[]\n"),
        *(b"{}\n", b'{"step": "2"}\n', b'{"step": 2, "loss": "high"}\n', b'{"step": 2, "ap": [1]}\n'),
        pytest.param(b"[" * 100_000 + b"\n", id="nested"),
    ],
)
def test_a_bad_line_costs_no_good_one(tmp_path, bad):
    (tmp_path / "metrics.jsonl").write_bytes(bad + text(1) + bad + text(2, 3, 4) + bad)
    log = Log(epath.Path(tmp_path), 3, 4, 1)
    log.write(line(4))
    log.close()
    assert (tmp_path / "metrics.jsonl").read_bytes() == text(1, 2, 3, 4)
    assert log.lines == [line(step) for step in (1, 2, 3, 4)]


def test_a_file_saved_by_an_editor_keeps_every_line(tmp_path):
    lines = [line(1) | {"note": "é\u2028猫"}, line(2)]
    saved = "\r\n".join(json.dumps(each, ensure_ascii=False) for each in lines)
    (tmp_path / "metrics.jsonl").write_bytes(saved.encode("utf-8-sig"))
    log = Log(epath.Path(tmp_path), 2, 4, 1)
    log.close()
    assert log.lines == lines


def test_events_are_as_tensorboardx_writes_them_and_replace_those_after_the_checkpoint(tmp_path):
    log = Log(epath.Path(tmp_path), 3, 5, 1)
    log.write(line(4))
    log.close()
    file, records = records_in(tmp_path)
    theirs = RecordWriter(str(tmp_path / "theirs"))
    list(map(theirs.write, records))
    theirs.close()
    assert file.read_bytes() == (tmp_path / "theirs").read_bytes()
    version, start, scalars = map(Event.FromString, records)
    assert (version.file_version, start.step, start.session_log.status) == ("brain.Event:2", 4, SessionLog.START)
    assert scalars.step == 4
    assert {value.tag: value.simple_value for value in scalars.summary.value} == {
        "epoch": 1,
        "loss": 1,
        "images_per_second": 8,
    }


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_lines_that_a_full_disk_refused_are_written_once_there_is_room(tmp_path):
    program = """if True:
    import resource, sys, time
    from etils import epath
    from tests.training.test_log import line
    from yolojax.training import log
    log.FLUSH_SECONDS = 0.01
    logger = log.Log(epath.Path(sys.argv[1]), 0, 30, 1)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    for step in range(1, 31):
        resource.setrlimit(resource.RLIMIT_FSIZE, (300 if step < 25 else most, most))
        logger.write(line(step))
        time.sleep(0.01)
    logger.close()
    """
    command = [sys.executable, "-c", program, tmp_path]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True, timeout=120).stderr
    assert printed.count("Cannot write metrics.jsonl") == 1
    assert (tmp_path / "metrics.jsonl").read_bytes() == text(*range(1, 31))
    assert losses_in(tmp_path) == {step: step / 4 for step in range(1, 31)}


def test_a_write_that_hangs_is_reported_at_the_end_and_not_when_it_fails_later(tmp_path, monkeypatch):
    said, exiting = [], threading.Event()

    def write_whole(path, content):
        if "tfevents" in path.name:
            exiting.wait()
            raise OSError("Session is closed")

    for name, value in {"write_whole": write_whole, "warn": said.append, "CLOSING_SECONDS": 0.01}.items():
        monkeypatch.setattr(f"yolojax.training.log.{name}", value)
    log = Log(epath.Path(tmp_path), 0, 1, 1)
    log.close()
    exiting.set()
    log._board._writer.join()
    assert len(said) == 1 and "lacks the end of the run" in said[0]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"status": 403}, {"seconds": 600}], ids=str)
def test_a_failed_upload_of_events_neither_hangs_nor_ends_the_run(bucket, fault):
    bucket.fail("POST|PUT", "tfevents", **fault)
    printed = finish(bucket.python(LOGGER), timeout=120)
    assert printed.count("Cannot write events") == 1
    assert ("training goes on" if "status" in fault else "lacks the end of the run") in printed
    assert "Traceback" not in printed
    assert bucket.read("run/metrics.jsonl") == text(*range(1, 31))


@pytest.mark.slow
def test_uploads_make_up_for_those_that_failed(bucket, tmp_path):
    bucket.fail("POST", "tfevents", times=7)
    bucket.fail("POST", "metrics", after=10, times=20)
    finish(bucket.python(LOGGER), timeout=120)
    assert bucket.read("run/metrics.jsonl") == text(*range(1, 31))
    assert losses_in(bucket.download("run", tmp_path)) == {step: step / 4 for step in range(1, 31)}


@pytest.mark.slow
def test_lines_that_cannot_be_read_are_not_written_over(bucket):
    bucket.write("run/metrics.jsonl", text(1))
    bucket.fail("GET", "metrics")
    assert "metrics.jsonl: the bucket refused" in finish(bucket.python(LOGGER), status=1)
    assert bucket.read("run/metrics.jsonl") == text(1)
