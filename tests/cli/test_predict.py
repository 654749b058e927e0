import json
import os
from fractions import Fraction
from pathlib import Path

import av
import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

import yolojax
from yolojax import api, predict
from yolojax.base.console import speaking
from yolojax.base.errors import UserError
from yolojax.cli import command
from yolojax.data.sources import open_data
from yolojax.heads.interface import ModelSpec
from yolojax.inference import pipeline, predictor, video
from yolojax.inference.engine import Engine
from yolojax.models.registry import build
from yolojax.nn.arrays import arrays_of, initialised
from yolojax.weights import native
from yolojax.weights.stored import Weights

CLASSES = ("no", "[bold]猫")
MILLISECOND = Fraction(1, 1000)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A network that is sure of a few boxes in any image."""
    spec = ModelSpec("yolov1-mini", (32, 32), CLASSES)
    arrays = arrays_of(initialised(build(spec), 0))
    arrays["head.output.bias"] = np.float32([0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.9, 0.9, 0.9, 0, 0.1, 0.8])
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    native.write(epath.Path(path), Weights(spec, arrays))
    return str(path)


@pytest.fixture(scope="module")
def loaded(weights):
    return yolojax.load(weights)


@pytest.fixture
def run(weights, loaded, tmp_path, monkeypatch):
    """The command, in an empty folder. Runs with the default options share one compilation."""
    real_load = api.load
    monkeypatch.setattr(
        api,
        "load",
        lambda w, **given: real_load(w, **given) if any((given | {"limit": None}).values()) else loaded,
    )
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with speaking():
            outcome = CliRunner().invoke(
                command.application(predict.main), [weights, *arguments], catch_exceptions=False
            )
        assert outcome.exit_code == 0, outcome.output
        return outcome.output

    return run


@pytest.fixture
def no_detection(monkeypatch):
    monkeypatch.setattr(Engine, "_run", lambda *_: pytest.fail("the network was run"))


def image(path, height=40, width=60):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, np.random.default_rng(height).integers(0, 255, (height, width, 3), np.uint8))


def clip(path, times, size=(48, 64), rotation=0, **muxing):
    """Green, with a red top left quarter."""
    pixels = np.full((*size, 3), (30, 200, 60), np.uint8)
    pixels[: size[0] // 2, : size[1] // 2] = 220, 20, 40
    with av.open(path, "w", options=muxing) as container:
        stream = container.add_stream("libx264", 25, time_base=MILLISECOND)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *size, "yuv444p"
        stream.set_display_rotation(rotation)
        for time in times:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = time, MILLISECOND
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def played(path):
    """Each frame's milliseconds and pixels."""
    with av.open(str(path)) as container:
        encoder = container.streams.video[0].codec_context
        assert (encoder.name, encoder.pix_fmt) == ("h264", "yuv420p")
        frames = list(container.decode(video=0))
    return [round(frame.time * 1000) for frame in frames], [frame.to_ndarray(format="rgb24") for frame in frames]


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file())


def rows(path="found.json"):
    return json.loads(Path(path).read_text())


def test_json_and_drawing_are_the_detectors(run, loaded):
    image("a.png")
    output = run("a.png", "--json", "found.json")
    [found] = loaded("a.png")
    assert len(found) > 1 and f"[bold]猫 {len(found)}" in output
    assert {tuple(row) for row in rows()} == {("image", "label", "name", "score", "box")}
    assert [(row["image"], row["label"], row["name"]) for row in rows()] == [("a.png", 1, CLASSES[1])] * len(found)
    np.testing.assert_allclose([row["box"] for row in rows()], found.boxes, atol=0.006)
    np.testing.assert_allclose([row["score"] for row in rows()], found.scores, atol=1e-6)
    np.testing.assert_array_equal(cv2.imread("runs/predict-1/a.png")[..., ::-1], found.draw())


def test_options_reach_the_detector_and_no_draw_makes_no_folder(run):
    image("a.png")
    assert "nothing" in run("a.png", "--score", "0.99", "--no-draw", "--json", "found.json")
    assert rows() == [] and not Path("runs").exists()
    with pytest.raises(UserError, match="not a multiple of 8"):
        run("a.png", "--size", "30")


def test_folders_globs_and_namesakes(run):
    for path in ("one/a.jpg", "one/deep/a.jpg", "two/A.png", "two/a.bmp", "two/a-2.jpg", "odd [1].jpg"):
        image(path)
    Path("one/notes.txt").touch()
    run("one", "t*/*", "one/a.jpg", "odd [1].jpg", "--out", "out")
    assert listing("out") == ["A-2.png", "a-2-2.jpg", "a-3.jpg", "a.jpg", "deep/a.jpg", "odd [1].jpg"]


def test_earlier_results_are_replaced_but_not_taken_for_sources(run):
    image("a.jpg")
    for arguments in ([], [], ["--out", "out"], ["--out", "out"]):
        run(".", *arguments)
    assert listing(".") == ["a.jpg", "out/a.jpg", "runs/predict-1/a.jpg", "runs/predict-2/a.jpg"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos", "--out", "photos"], "is an input"),
        (["photos", "--out", "link"], "is an input"),
        (["photos", "--json", "photos/a.jpg"], "is an input"),
        (["photos", "--out", "album"], "album/a.jpg: is there already"),
        (["photos", "--out", "album", "--no-draw", "--labels", "yolo"], "model-labelled: is there already"),
        (["photos", "missing.jpg"], "missing.jpg: no such file"),
        (["photos/*.png"], r"\*.png: no such file"),
        (["album/model-labelled"], "no images or videos"),
        (["photos", "text.jpg"], "text.jpg: is broken.*--skip-bad"),
        (["photos", "text.mp4"], "text.mp4: is broken, or not a video"),
        (["cut.mp4"], "cut.mp4: the video is truncated"),
        (["text.jpg", "--skip-bad"], "none of the sources"),
        (["photos", "--show"], "--show needs"),
    ],
)
def test_refusals_come_first_and_change_nothing(run, no_detection, monkeypatch, arguments, message):
    monkeypatch.delenv("DISPLAY", raising=False)
    image("photos/a.jpg")
    image("album/a.jpg", height=20)
    Path("link").symlink_to("photos")
    Path("album/model-labelled").mkdir()
    for path in ("text.jpg", "text.mp4"):
        Path(path).write_text("words")
    clip("cut.mp4", range(0, 400, 40), movflags="faststart")
    os.truncate("cut.mp4", Path("cut.mp4").stat().st_size - 30)
    before = {path: Path(path).read_bytes() for path in listing(".")}
    with pytest.raises(UserError, match=message):
        run(*arguments)
    assert {path: Path(path).read_bytes() for path in listing(".")} == before


def test_skip_bad_goes_on_past_broken_headers_and_broken_pixels(run):
    for name in "abd":
        image(f"in/{name}.png")
    Path("in/c.jpg").touch()
    whole = Path("in/b.png").read_bytes()
    Path("in/b.png").write_bytes(whole[:100] + bytes(200) + whole[300:])
    output = run("in", "--skip-bad", "--out", "out")
    assert "Skipped in/b.png" in output and "Skipped in/c.jpg" in output
    assert listing("out") == ["a.png", "d.png"]


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_labels_open_again_as_a_data_set(run, kind):
    image("in/a.jpg")
    image("in/a.png", height=70)
    clip("in/b.mp4", [0, 40, 80])
    run("in", "--labels", kind, "--out", "out", "--json", "found.json")
    data = open_data("out/model-labelled")
    samples = sorted((sample for split in data.splits.values() for sample in split.samples), key=lambda s: s.name)
    assert not data.problems and data.splits["train"].classes == CLASSES and len(samples) == 5
    assert Path("out/model-labelled/images/a.jpg").read_bytes() == Path("in/a.jpg").read_bytes()
    boxes = np.concatenate([samples[index].boxes for index in (1, 0, 2, 3, 4)])
    np.testing.assert_allclose(boxes, [row["box"] for row in rows()], atol=0.01)
    assert {label for sample in samples for label in sample.labels} == {1}
    if kind == "coco":
        assert len(COCO("out/model-labelled/annotations.json").anns) == len(rows())


@pytest.mark.parametrize("kind", ["yolo", "coco"])
def test_labels_open_again_whatever_the_sources_are_called(run, kind):
    names = ["a", "images/a", "images_/a", "train/images/a", "labels/b", "classes", "val/c"]
    for index, name in enumerate(names):
        image(f"in/{name}.jpg", height=20 + index)
    run("in", "--labels", kind, "--out", "out", "--json", "found.json")
    data = open_data("out/model-labelled")
    samples = sorted((sample for split in data.splits.values() for sample in split.samples), key=lambda s: s.height)
    assert not data.problems
    for name, sample in zip(names, samples, strict=True):
        wanted = [row["box"] for row in rows() if row["image"] == f"in/{name}.jpg"]
        np.testing.assert_allclose(sample.boxes, wanted, atol=0.01)


def test_a_failed_write_leaves_the_earlier_results(run, monkeypatch):
    clip("a.mp4", [0, 40])
    run("a.mp4", "--out", "out", "--json", "found.json")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pipeline._Tally, "add", full_disk)
    with pytest.raises(OSError, match="No space"):
        run("a.mp4", "--out", "out", "--json", "found.json")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_one_image_of_any_kind_gives_one_result_in_every_call(loaded, tmp_path, name):
    image(path := str(tmp_path / name), 135, 203)
    array, wanted = cv2.imread(path)[..., ::-1], loaded.one(path)
    for given in (path, Path(path), array, jnp.asarray(array), Image.open(path)):
        for (found,) in (loaded(given), loaded([given]), loaded.stream(given), [loaded.one(given)]):
            np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-3)
            np.testing.assert_array_equal(found.picture.read(), array)


def test_a_frame_that_is_reused_keeps_its_own_result(loaded):
    frames = np.random.default_rng(0).integers(0, 256, (6, 40, 60, 3), np.uint8)

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for call in (loaded, loaded.stream):
        for found, wanted in zip(list(call(camera())), loaded(frames), strict=True):
            np.testing.assert_array_equal(found.scores, wanted.scores)
            np.testing.assert_array_equal(found.draw(), wanted.draw())


@pytest.mark.parametrize("name", ["uneven.mp4", "uneven.mkv"])
def test_video_keeps_its_frames_and_their_times(run, name):
    times = [0, 33, 50, 200, 217, 1000, 1040]
    clip(name, times, size=(47, 63))
    clip("other.mov", [0, 40])
    run(name, "other.mov", "--out", "out", "--json", "found.json")
    found_times, frames = played("out/uneven.mp4")
    assert found_times == times and frames[0].shape == (48, 64, 3)
    assert played("out/other.mp4")[0] == [0, 40]
    assert {row["frame"] for row in rows() if row["image"] == name} == set(range(len(times)))


def test_tags_need_not_be_utf8(run):
    clip("old.mp4", [0, 40])
    Path("old.mp4").write_bytes(Path("old.mp4").read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert "Frames: 2" in run("old.mp4", "--no-draw")


def test_frames_without_times_follow_the_rate(run):
    clip("raw.h264", [0, 40, 80])
    run("raw.h264", "--out", "out")
    assert np.diff(played("out/raw.mp4")[0], 2).tolist() == [0]


def test_phone_video_comes_out_upright_and_in_its_colours(run, monkeypatch):
    monkeypatch.setattr(predictor.Found, "draw", lambda found: found.picture.read())
    clip("phone.mov", [0, 40], rotation=-90)
    run("phone.mov", "--out", "out")
    frame = played("out/phone.mp4")[1][0]
    assert frame.shape == (64, 48, 3)
    np.testing.assert_allclose([frame[10, 38], frame[10, 10]], [(220, 20, 40), (30, 200, 60)], atol=6)


def test_a_long_video_is_not_read_far_ahead(run, loaded, monkeypatch):
    batch = loaded.engine.batch_size(loaded.size)
    clip("long.mp4", range(0, 40 * 5 * batch, 40), size=(16, 16))
    read, leads, upright = [], [], video._upright
    monkeypatch.setattr(video, "_upright", lambda frame: read.append(1) or upright(frame))
    monkeypatch.setattr(pipeline._Tally, "add", lambda _, result: leads.append(len(read) - result.frame.number))
    run("long.mp4", "--no-draw")
    assert len(leads) == 5 * batch and max(leads) < 3 * batch + 10


@pytest.fixture
def camera(monkeypatch):
    class Camera:
        """Sends `frames`, and then the user presses Ctrl-C, or it is unplugged."""

        frames, interrupted, open = 5, True, 0

        def __init__(self, index):
            self.left = self.frames
            Camera.open += 1

        def set(self, key, value):
            return True

        def read(self):
            self.left -= 1
            if self.left < 0 and self.interrupted:
                raise KeyboardInterrupt
            return (True, np.full((48, 64, 3), 90, np.uint8)) if self.left >= 0 else (False, None)

        def release(self):
            Camera.open -= 1

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    return Camera


def test_ctrl_c_ends_a_recording_with_whole_files(run, camera):
    assert "Frames: 5" in run("0", "--out", "out", "--json", "found.json", "--labels", "coco")
    times, _ = played("out/camera-0.mp4")
    assert len(set(times)) == 5 and times[0] == 0 and camera.open == 0
    assert {(row["image"], row["frame"]) for row in rows()} == {("camera 0", frame) for frame in range(5)}
    assert len(rows("out/model-labelled/annotations.json")["images"]) == 5


def test_a_camera_that_fails(run, camera):
    camera.interrupted = False
    with pytest.raises(UserError, match="camera 0: stopped"):
        run("0", "--out", "out")
    assert len(played("out/camera-0.mp4")[0]) == 5
    camera.frames = 0
    with pytest.raises(UserError, match="camera 0: cannot be opened"):
        run("0")
    assert camera.open == 0


def test_closing_the_window_ends_the_run(run, monkeypatch):
    shown = []

    class Window:
        dismissed = property(lambda _: len(shown) == 2)
        show = staticmethod(shown.append)
        close = staticmethod(lambda: shown.append(None))

    monkeypatch.setattr(pipeline, "Window", Window)
    clip("a.mp4", range(0, 400, 40))
    run("a.mp4", "--show", "--out", "out")
    assert [result and result.drawn.shape for result in shown] == [(48, 64, 3), (48, 64, 3), None]
    assert played("out/a.mp4")[0] == [0, 40]
