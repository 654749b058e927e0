"""Deep, transparent and many-banded images, the rarer formats, and images handed over from Python."""

import contextlib
import io
import struct
import sys
import zlib

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.data.exports import ROW, encoded, exif, write
from tests.data.test_images import GREY, QUARTERS, difference, saved
from yolojax.base import files
from yolojax.base.errors import UserError
from yolojax.data.images import ImageFile, picture_of
from yolojax.data.sources import open_data

__all__ = ["saved"]  # a fixture

RAMP = np.tile(np.linspace(0, 1, 128), (64, 1))
PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8), (128, 64))
INK = np.zeros((64, 128), np.uint8)
INK[20:40, 30:90] = 255


def tiff(samples, **options):
    buffer = io.BytesIO()
    if options.get("planarconfig") == "separate":
        samples = np.moveaxis(samples, 2, 0)
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def png(samples, key=None):
    """Of any bands, in 8 or 16 bits."""
    samples = np.atleast_3d(samples)
    height, width, bands = samples.shape
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in samples)
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, (0, 4, 2, 6)[bands - 1])]
    chunks += [b"tRNS" + struct.pack(f">{bands}H", *key)] if key else []
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    sealed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(sealed)


def data_set(root, name, content):
    """Whose one training image is given."""
    images = {f"images/train/{name}": content, "images/val/b.png": png(PHOTO)}
    return write(root, images | {"labels/train/a.txt": ROW, "labels/val/b.txt": ROW, "classes.txt": "cat"})


def heic(pixels, **options):
    buffer = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(pixels)).save(buffer, quality=95, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("uint16", 0, 255),
        ("uint16", 0, 1023),
        ("uint16", 0, 4095),
        ("uint16", 29000, 29600),
        ("int16", -1000, 3000),
        ("int8", -128, 127),
        ("uint32", 0, 4e9),
        ("float16", 0, 1),
        ("float32", 0, 1),
        ("float32", 0, 255),
        ("float32", 293.1, 293.9),
        ("float64", -1e-6, 1e-6),
    ],
)
def test_deep_images_keep_their_contrast(saved, dtype, low, high):
    samples = (low + RAMP * (high - low)).astype(dtype)
    pixels = picture_of(samples).read()
    assert np.abs(pixels[..., 0] - RAMP * 255).max() <= 1.5
    for content in [tiff(samples, compression="lzw"), tiff(samples, byteorder=">")] + [png(samples)] * (
        dtype == "uint16"
    ):
        assert np.array_equal(saved(content).read(), pixels)
        assert np.array_equal(saved(content).read(at_least=(8, 8)), pixels)


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_twelve_bit_colour_keeps_its_levels(saved, photometric, planes):
    deep = (PHOTO * (4095 / 255)).astype(np.uint16)
    assert np.array_equal(saved(tiff(deep, photometric=photometric, planarconfig=planes)).read(), PHOTO)
    assert np.array_equal(saved(png(deep)).read(), PHOTO)


@pytest.mark.parametrize("scale", [1, 5])
def test_full_range_sixteen_bits_decode_as_opencv_does(saved, scale):
    content = png(cv2.resize(PHOTO * np.uint16(200) + 3001, None, fx=scale, fy=scale))
    assert np.array_equal(saved(content).read(), cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB))


def test_a_dim_photograph_is_the_same_in_any_type():
    dim = PHOTO // 8
    for array in (dim, dim * np.uint16(257), dim / 255, jnp.asarray(dim) / 255):
        assert np.array_equal(picture_of(array).read(), dim)
    assert np.array_equal(picture_of(PHOTO.astype(int)).read(), PHOTO)
    assert np.array_equal(picture_of(INK > 0).read()[..., 0], INK)
    assert difference(picture_of(jnp.asarray(PHOTO / 255, jnp.bfloat16)).read(), PHOTO) < 1


@pytest.mark.parametrize("scale", [1, 5])
def test_hot_and_dead_pixels_do_not_set_the_range(scale):
    clean = cv2.resize((7000 + RAMP * 300).astype(np.uint16), None, fx=scale, fy=scale)
    spotted = clean.copy()
    spotted[8::16, 8::16], spotted[3::16, 5::16] = 60000, 12
    assert difference(picture_of(spotted).read()[clean == spotted], picture_of(clean).read()[clean == spotted]) < 1


def test_a_small_warm_object_is_no_hot_pixel():
    scene = np.random.default_rng(0).integers(29000, 29020, (300, 400)).astype(np.uint16)
    scene[100:104, 100:104] = 29800
    pixels = picture_of(scene).read()
    assert pixels[101, 101, 0] == 255 and pixels[:90].max() < 10


@pytest.mark.parametrize(
    ("dtype", "mark"),
    [("f4", np.nan), ("f4", np.inf), ("f4", -9999), ("f4", -3.4e38), ("f8", -1e308), ("u2", 0), ("u2", 65535)],
)
def test_marks_for_no_data_leave_the_scene_its_contrast(saved, dtype, mark):
    samples = (20000 + RAMP * 500).astype(dtype)
    samples[:40] = mark
    row = saved(tiff(samples)).read()[50, :, 0].astype(int)
    assert row[-1] - row[0] > 120 and (np.diff(row) >= 0).all()


@pytest.mark.filterwarnings("error")
def test_blank_images_stay_blank():
    for value, level in ((np.nan, 0), (0.0, 0), (0.5, 128), (1.0, 255), (-3.0, 0)):
        assert (picture_of(np.full((4, 4), value)).read() == level).all()


def transparent_files(ink):
    """The same mark on a clear ground, whose hidden colour is the ink's own or close to it."""
    grey = np.full_like(INK, ink)
    rgba = np.dstack([grey, grey, grey, INK])
    palette = Image.fromarray(INK // 255)
    palette.putpalette([ink] * 6)
    keyed = np.where(INK, ink, ink ^ 1).astype(np.uint8)
    premultiplied = rgba * (INK[..., None] // 255)
    return {
        "rgba": png(rgba),
        "rgba16": png(rgba * np.uint16(257)),
        "grey and alpha": png(rgba[..., 2:]),
        "grey and alpha 16": png(rgba[..., 2:] * np.uint16(257)),
        "grey key": png(keyed, [ink ^ 1]),
        "grey key 16": png(keyed * np.uint16(257), [(ink ^ 1) * 257]),
        "colour key": png(np.dstack([keyed] * 3), [ink ^ 1] * 3),
        "colour key 16": png(np.dstack([keyed] * 3) * np.uint16(257), [(ink ^ 1) * 257] * 3),
        "palette": encoded(palette, "PNG", transparency=b"\0\xff"),
        "gif": encoded(palette, "GIF", transparency=0, optimize=False),
        "webp": encoded(rgba, "WEBP", lossless=True),
        "avif": encoded(rgba, "AVIF", quality=100),
        "tiff": encoded(rgba, "TIFF"),
        "tiff grey": tiff(rgba[..., 2:], photometric="minisblack", extrasamples=["unassalpha"]),
        "tiff premultiplied": tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]),
        "pam": b"P7\nWIDTH 128\nHEIGHT 64\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n" + rgba.tobytes(),
    }


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (120, 255), (255, 0)])
def test_ink_shows_on_a_transparent_ground(saved, ink, ground):
    expected = np.dstack([np.where(INK, ink, ground)] * 3)
    for kind, content in transparent_files(ink).items():
        assert np.array_equal(saved(content).read(), expected), kind


def test_partial_transparency_blends_and_both_inks_show(saved):
    red = np.full((8, 8, 4), (255, 0, 0, 102), np.uint8)
    assert (saved(png(red)).read() == (255, 153, 153)).all()
    both = np.dstack([(RAMP > 0.5) * np.uint8(255), INK])
    assert saved(png(both)).read()[30, [0, 40, 80], 0].tolist() == [128, 0, 255]


def test_an_unused_fourth_byte_hides_nothing():
    assert np.array_equal(picture_of(np.dstack([PHOTO, 0 * INK])).read(), PHOTO)


@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize("widening", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(("declared", "band"), [("unspecified", INK), ("unspecified", GREY), ("unassalpha", GREY)])
def test_infrared_is_dropped(saved, declared, band, widening, planes):
    samples = np.dstack([PHOTO, band]) * widening
    content = tiff(samples, photometric="rgb", extrasamples=[declared], planarconfig=planes)
    assert np.array_equal(saved(content).read(), PHOTO)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(np.dstack([GREY] * 5), photometric="minisblack", planarconfig="contig"), "has 5 bands"),
        (tiff(np.dstack([RAMP] * 2), photometric="minisblack", planarconfig="separate"), "has 2 bands"),
        (tiff(np.stack([GREY] * 5)), "has 5 channels or slices, stored as pages"),
        (tiff(np.stack([GREY] * 3), imagej=True, metadata={"axes": "CYX"}), "has 3 channels"),
        (tiff(RAMP * 1j), "raw data"),
        (tiff(GREY)[:40], "broken"),
    ],
    ids=["five", "two", "pages", "imagej", "complex", "cut"],
)
def test_what_is_not_one_picture_is_refused_as_the_set_opens(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"a\.tif: .*{cause}"):
        open_data(data_set(tmp_path, "a.tif", content))


def test_a_tiffs_overviews_are_not_channels(saved):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(GREY)
        writer.write(GREY[::2, ::2], subfiletype=1)
    assert np.array_equal(saved(buffer.getvalue()).read()[..., 0], GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_tiffs_and_heic_come_upright(saved, orientation):
    upright = saved(encoded(QUARTERS, "PNG", exif=exif(orientation))).read()
    deep = tiff(QUARTERS / np.float32(255), photometric="rgb", extratags=[(274, "H", 1, orientation)])
    for make in (lambda: deep, lambda: heic(QUARTERS, exif=exif(orientation).tobytes())):
        image = saved(make())
        assert image.size() == upright.shape[:2] and difference(image.read(), upright) < 4


def test_white_may_be_zero(saved):
    for samples in (GREY, GREY * np.uint16(257)):
        assert np.array_equal(saved(tiff(samples, photometric="miniswhite")).read()[..., 0], 255 - GREY)


def test_heic_is_part_of_a_set_or_names_its_extra(tmp_path, monkeypatch):
    root = data_set(tmp_path, "a.HEIC", heic(QUARTERS))
    [sample] = open_data(root).splits["train"].samples
    assert difference(sample.picture.read(), QUARTERS) < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UserError, match=r"a\.HEIC: is HEIC.*yolojax\[heic\]"):
        open_data(root)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P1\n# a comment 7 7\n2 1\n0 1\n", [255, 0]),
        (b"P4 2 1\n\x80", [0, 255]),
        (b"P2 2 1 15\n1 15\n", [17, 255]),
        (b"P5 2 1 15\n\x01\x0f", [17, 255]),
        (b"P5 2 1 255\n\n ", [10, 32]),
        (b"P5 2 1 4095\n\x03\x33\x0f\xff", [51, 255]),
        (b"P3 2 1 255\n1 2 3 4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        (b"P6 2 1 255\n\1\2\3\4\5\6", [[1, 2, 3], [4, 5, 6]]),
        (b"P7\nWIDTH 2\nHEIGHT 1\nDEPTH 3\nMAXVAL 255\nENDHDR\n\1\2\3\4\5\6", [[1, 2, 3], [4, 5, 6]]),
        (b"P7\nWIDTH 2\nHEIGHT 1\nDEPTH 1\nMAXVAL 1\nTUPLTYPE BLACKANDWHITE\nENDHDR\n\1\0", [255, 0]),
        (b"PF\n2 1\n-1.0\n" + struct.pack("<6f", 0, 0.2, 0.4, 0.6, 0.8, 1), [[0, 51, 102], [153, 204, 255]]),
    ],
)
def test_ppm_and_its_kin(saved, content, expected):
    image = saved(content)
    assert image.size() == (1, 2)
    assert np.array_equal(image.read(), np.broadcast_to(np.reshape(expected, (1, 2, -1)), (1, 2, 3)))


def test_jpeg_2000(saved):
    assert np.array_equal(saved(encoded(PHOTO, "JPEG2000")).read(), PHOTO)


@pytest.mark.parametrize(
    ("mode", "format"),
    [(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
    + [(mode, "TIFF") for mode in ("I", "F", "I;16B", "CMYK", "RGBA", "LA")]
    + [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "WEBP"), ("RGB", "AVIF")],
)
@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_a_pillow_image_gives_what_its_file_gives(saved, mode, format, orientation):
    if mode[0] in "IF":
        source = Image.fromarray((RAMP * 3000).astype({"I": "i4", "F": "f4", "I;16": "<u2", "I;16B": ">u2"}[mode]))
    else:
        source = Image.fromarray(np.dstack([PHOTO, INK]) if "A" in mode else PHOTO).convert(mode)
    file = saved(encoded(source, format, exif=exif(orientation)))
    with Image.open(file.path) as opened:
        fresh = picture_of(opened)
        opened.load()
        loaded, copied = picture_of(opened), picture_of(opened.copy())
    exact = format in ("PNG", "WEBP")  # elsewhere, the two libraries round colours differently
    assert difference(fresh.read(), file.read()) <= (format == "AVIF")
    assert max(difference(picture.read(), file.read()) for picture in (loaded, copied)) <= (not exact)


@pytest.mark.parametrize("mode", ["HSV", "LAB", "YCbCr", "RGBX", "RGBa", "La", "PA"])
def test_pillows_other_modes(mode):
    source = Image.fromarray(np.dstack([GREY] * 3))
    image = source.convert({"RGBa": "RGBA", "La": "LA", "PA": "L"}.get(mode, "RGB")).convert(mode)
    assert difference(picture_of(image).read(), np.asarray(source)) < 1


def test_an_unloaded_pillow_image_keeps_its_depth_and_its_quick_decoding(saved):
    for content in (png(PHOTO * np.uint16(16)), encoded(PHOTO)):
        picture = picture_of(Image.open(io.BytesIO(content)))
        assert np.array_equal(picture.read((16, 16)), saved(content).read((16, 16)))


def test_a_pillow_image_that_is_changed_or_closed(saved):
    with Image.open(saved(png(PHOTO)).path) as image:
        before = picture_of(image)
        image.paste((1, 2, 3), (0, 0, 128, 64))
        assert np.array_equal(before.read(), PHOTO) and (picture_of(image).read() == (1, 2, 3)).all()
    with Image.open(saved(png(PHOTO)).path) as image:
        pass
    with pytest.raises(UserError, match="closed"):
        picture_of(image)


@pytest.mark.parametrize("kind", ["rgba16", "palette", "gif", "webp", "tiff", "tiff grey", "pam", "heic"])
def test_damage_is_never_a_traceback(saved, kind):
    whole, rng = heic(PHOTO) if kind == "heic" else transparent_files(0)[kind], np.random.default_rng(0)
    refusals = 0
    for trial in range(40):
        content = bytearray(whole[: rng.integers(len(whole))] if trial % 4 == 0 else whole)
        for place in rng.integers(min(len(content), 300) or 1, size=2 * bool(content)):
            content[place] = rng.integers(256)
        try:
            assert saved(bytes(content)).read().shape[2] == 3
        except UserError:
            refusals += 1
    assert refusals >= 5


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_header_and_stamp_read_only_the_two_ends(monkeypatch, format):
    noise = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)
    content, reads = encoded(noise, format) + b"a phone's trailer", []

    class Watched(io.BytesIO):
        def read(self, size=-1):
            start, data = self.tell(), super().read(size)
            reads.append((start, start + len(data)))
            return data

    monkeypatch.setattr(files, "opened", lambda _: contextlib.nullcontext(Watched(content)))
    assert ImageFile("a").size() == (600, 600)
    assert all(end <= 2**16 or start >= len(content) - 4096 for start, end in reads)
