"""What `predict` takes for a source, and the frames that it gets from a video."""

import contextlib
import http.server
import os
import sys
import threading
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.cli.test_predict import image
from tests.data.test_image_kinds import heic
from tests.data.test_images import QUARTERS, difference
from yolojax.base.console import speaking
from yolojax.base.errors import UserError
from yolojax.inference import video
from yolojax.inference.inputs import find_sources

QUIET = {"libx265": {"x265-params": "log-level=none"}}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def aloud():
    """As in `predict`, notes are printed."""
    with speaking():
        yield


def record(path, pictures, codec="libx264", container=None, pixels="yuv420p", prepare=lambda stream: None, **options):
    """RGB arrays or frames, 25 a second."""
    frames = [av.VideoFrame.from_ndarray(p, format="rgb24") if isinstance(p, np.ndarray) else p for p in pictures]
    with av.open(path, "w", container) as file:
        stream = file.add_stream(codec, 25, QUIET.get(codec, {}) | options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, pixels
        prepare(stream)
        for frame in [*frames, None]:
            file.mux(stream.encode(frame))


def counting(count):
    """A frame's level is eight times its number."""
    return [np.full((48, 64, 3), 8 * number, np.uint8) for number in range(count)]


def frames_of(path):
    [source] = find_sources([path], skip_bad=False)
    return list(video.read_frames(Path(source.path), source.clip))


def kinds(*arguments):
    return {source.path: "video" if source.clip else "image" for source in find_sources(arguments, skip_bad=False)}


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_a_video_and_a_still_is_not(format):
    if format == "WEBP" and "webp_anim" not in av.codecs_available:
        pytest.skip("this FFmpeg cannot decode an animated WebP")
    first, *rest = map(Image.fromarray, counting(6))
    first.save("moving", format, save_all=True, append_images=rest, duration=100)
    first.save("still", format)
    assert kinds(".") == {"moving": "video", "still": "image"}
    frames = frames_of("moving")
    assert [float(frame.time) for frame in frames] == pytest.approx(np.arange(6) / 10)
    assert max(difference(frame.pixels, shown) for frame, shown in zip(frames, counting(6), strict=True)) < 3


def test_ink_shows_in_a_transparent_animation():
    ink = np.zeros((2, 16, 16, 4), np.uint8)
    ink[0, :4, :, 3] = ink[1, :8, :, 3] = 255
    Image.fromarray(ink[0]).save("a.gif", save_all=True, append_images=[Image.fromarray(ink[1])])
    assert [frame.pixels[[2, 6, 12], 0, 0].tolist() for frame in frames_of("a.gif")] == [[0, 255, 255], [0, 0, 255]]


@pytest.mark.parametrize(
    ("name", "codec", "container"),
    [
        ("a.asf", "wmv2", "asf"),
        ("a.m2ts", "libx264", "mpegts"),
        ("a.nut", "ffv1", "nut"),
        ("a.mjpeg", "mjpeg", "mjpeg"),
        ("a.y4m", "rawvideo", "yuv4mpegpipe"),
        ("a.dat", "mpeg2video", "mpeg"),
        ("recording", "libx265", "hevc"),
        ("misnamed.jpg", "libx264", "mp4"),
        ("%d: rtp.mkv", "libx264", "matroska"),
    ],
)
def test_contents_make_a_video(name, codec, container, capsys):
    record(f"./{name}", counting(8), codec, container, "yuvj420p" if codec == "mjpeg" else "yuv420p")
    assert [frame.number for frame in frames_of(".")] == list(range(8))
    assert not capsys.readouterr().out


def test_a_folder_says_what_it_leaves_out_and_ignores_what_is_no_picture(capsys):
    image("a.png")
    for name in ("bare", "misnamed.mp4", "raw.dng"):
        Path(name).write_bytes(Path("a.png").read_bytes())
    Image.fromarray(QUARTERS).save("b.tga")
    Path("c.svg").write_text("<svg/>")
    for name in ("notes.txt", "README", "art.nfo", "art.ans", "main.ts", "run.log"):
        Path(name).write_text("Some words, on many lines.\n" * 300)
    Path("weights.bin").write_bytes(np.random.default_rng(0).bytes(4000 * 160))
    Path("empty").touch()
    os.mkfifo("pipe")
    with av.open("sound.wav", "w") as file:
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), format="s16", layout="mono")
        silence.sample_rate = 8000
        file.mux(file.add_stream("pcm_s16le", 8000).encode(silence))
    assert kinds(".") == {"a.png": "image", "bare": "image", "misnamed.mp4": "image"}
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["b.tga:", "c.svg:", "raw.dng:"]
    for name in ("notes.txt", "sound.wav"):
        with pytest.raises(UserError, match=f"{name}: .*not an image"):
            kinds(name)


def test_heic_in_a_folder_is_read_or_named(capsys, monkeypatch):
    image("a.jpg")
    Path("b.HEIC").write_bytes(heic(QUARTERS))
    assert kinds(".") == {"a.jpg": "image", "b.HEIC": "image"}
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert kinds(".") == {"a.jpg": "image"}
    assert "b.HEIC: is HEIC, which is read after `pip install 'yolojax[heic]'`" in capsys.readouterr().out


def test_two_links_to_one_file_are_two_sources():
    image("store/a.jpg")
    Path("in").mkdir()
    for name in ("first.jpg", "second.jpg"):
        Path("in", name).symlink_to("../store/a.jpg")
    assert [source.stem for source in find_sources(["in", "./in/first.jpg"], False)] == ["first", "second"]
    Path("in/gone.jpg").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"gone\.jpg: cannot be read"):
        kinds("in")


def test_globs_reach_any_depth():
    for path in ("a.jpg", "x [1]/b.jpg", "x [1]/y/c.jpg", "x [1]/y/d.png"):
        image(path)
    assert list(kinds("**/*.jpg")) == ["a.jpg", "x [1]/b.jpg", "x [1]/y/c.jpg"]
    assert list(kinds("x*/**/y/**/*.png")) == ["x [1]/y/d.png"]
    assert [source.stem for source in find_sources(["x*/**"], False)] == ["b", "y/c", "y/d"]


@pytest.mark.parametrize("argument", ["in", "in/**/*.jpg", "in/**"])
def test_folders_that_link_to_each_other_are_refused(argument):
    for folder in range(12):
        image(f"in/{folder}/a.jpg")
        for other in set(range(12)) - {folder}:
            Path(f"in/{folder}/to-{other}").symlink_to(f"../{other}")
    with pytest.raises(UserError, match="link to each other"):
        kinds(argument)


def test_a_video_never_leads_to_another_file_or_a_server():
    record("private.ts", counting(4))
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}private.ts\n#EXT-X-ENDLIST\n"
        lists = {
            "concat.mp4": "ffconcat version 1.0\nfile private.ts\n",
            "local.m3u8": playlist.format(""),
            "remote.m3u8": playlist.format(f"http://127.0.0.1:{server.server_port}/"),
        }
        try:
            for name, text in lists.items():
                Path(name).write_text(text)
                with pytest.raises(UserError, match="not a video"):
                    video.probe(Path(name))
        finally:
            server.shutdown()
    assert not asked


def speckled():
    """Thirty frames, of which no two give like packets."""
    pictures = counting(30)
    for number, picture in enumerate(pictures):
        picture[:16, :16] = np.random.default_rng(number).integers(0, 256, (16, 16, 1))
    return pictures


def wipe(path, index):
    """The bytes of one packet."""
    with av.open(path) as file:
        packet = bytes([packet for packet in file.demux(video=0) if packet.size][index])
    Path(path).write_bytes(Path(path).read_bytes().replace(packet, bytes(len(packet)), 1))


@pytest.mark.parametrize("bad", [0, 8, 10, 27, 28, 29])
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx265"), ("a.avi", "mjpeg")])
def test_a_bad_frame_is_counted_and_the_others_keep_their_places(name, codec, bad, capsys):
    record(name, speckled(), codec, pixels="yuvj420p" if codec == "mjpeg" else "yuv420p", g="10")
    wipe(name, bad)
    decodable = []
    with av.open(name) as file:
        file.streams.video[0].codec_context.thread_count = 1
        for packet in file.demux(video=0):
            with contextlib.suppress(av.FFmpegError):
                decodable += [round(frame.time * 25) for frame in packet.decode()]
    assert 15 < len(decodable) < 30
    assert [frame.number for frame in frames_of(name)] == decodable
    assert f"{name}: {30 - len(decodable)} of its 30 frames could not be decoded" in capsys.readouterr().out


def test_a_frame_that_a_broadcast_dropped_is_counted(capsys):
    record("a.ts", speckled(), bf="0")
    with av.open("a.ts") as file:
        starts = [packet.pos for packet in file.demux(video=0)]
    whole = Path("a.ts").read_bytes()
    Path("a.ts").write_bytes(whole[: starts[8]] + whole[starts[9] :])
    assert [frame.number for frame in frames_of("a.ts")] == [*range(8), *range(9, 30)]
    assert "1 of its 30 frames" in capsys.readouterr().out


def test_times_out_of_order_are_no_lost_frames(capsys):
    record("a.avi", speckled(), **{"x264-params": "bframes=2:b-adapt=0:scenecut=0"})
    assert [frame.number for frame in frames_of("a.avi")] == list(range(30)) and not capsys.readouterr().out
    wipe("a.avi", 11)
    assert len(frames_of("a.avi")) == 29 and "1 of its 30 frames" in capsys.readouterr().out


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 30])
def test_every_display_matrix_is_obeyed(degrees, mirrored):
    record("a.mov", [QUARTERS] * 3, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    shown = np.asarray(Image.fromarray(QUARTERS).rotate(degrees, expand=degrees % 90 == 0))
    for frame in frames_of("a.mov"):
        assert difference(frame.pixels, shown[:, ::-1] if mirrored else shown) < 5


def hdr_frame(rgb, curve):
    """By BT.2087 and BT.2100, with white at 203 nits."""
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits, luma = 203 * (rgb / 255) ** 2.4 @ to_2020.T, np.array([0.2627, 0.6780, 0.0593])
    if curve == "pq":
        power = (nits / 10000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ luma / 1000)[..., None] ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), logarithmic)
    y = signal @ luma
    planes = [64 + 876 * y, 512 + 896 * (signal[..., 2] - y) / 1.8814, 512 + 896 * (signal[..., 0] - y) / 1.4746]
    frame = av.VideoFrame(rgb.shape[1], rgb.shape[0], "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(np.rint(values).astype("<u2"))
    return frame


@pytest.mark.parametrize(("curve", "code"), [("pq", 16), ("hlg", 18)])
def test_hdr_comes_in_ordinary_colours(curve, code):
    colours = np.array([[(150, 190, 230), (70, 120, 60)], [(200, 60, 50), (240, 240, 240)]], np.uint8)
    scene = cv2.resize(colours, (128, 64), interpolation=cv2.INTER_NEAREST)

    def declare(stream):
        encoder = stream.codec_context
        encoder.color_trc, encoder.color_primaries, encoder.colorspace, encoder.color_range = code, 9, 9, 1

    record("a.mp4", [hdr_frame(scene, curve) for _ in range(3)], "libx265", None, "yuv444p10le", declare)
    for frame in frames_of("a.mp4"):
        np.testing.assert_allclose(frame.pixels[16::32, 32::64], colours, atol=15)
