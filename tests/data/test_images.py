import io
import struct
import zlib
from pathlib import Path

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data.exports import JPEG, encoded, exif
from yolojax.base.errors import UserError
from yolojax.data.images import ImageArray, ImageFile, is_one_image, picture_of

COLOURS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)
QUARTERS = COLOURS.repeat(32, axis=0).repeat(64, axis=1)
GREY = np.tile(np.arange(0, 256, 2, dtype=np.uint8), (64, 1))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "снимок 猫.jpg"
        path.write_bytes(content)
        return ImageFile(path)

    return save


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def test_pixels_equal_opencvs(saved, tmp_path):
    (tmp_path / "plain.jpg").write_bytes(JPEG)
    assert np.array_equal(saved(JPEG).read(), cv2.imread(str(tmp_path / "plain.jpg"))[..., ::-1])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright(saved, orientation, format):
    tagged = Image.open(io.BytesIO(encoded(QUARTERS, "PNG", exif=exif(orientation))))
    upright = np.asarray(ImageOps.exif_transpose(tagged))
    image = saved(encoded(QUARTERS, format, exif=exif(orientation)))
    assert image.size() == upright.shape[:2]
    assert difference(image.read(), upright) < 6


@pytest.mark.parametrize(
    ("mode", "format"),
    [("RGBA", "PNG"), ("P", "PNG"), ("P", "GIF"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "BMP")],
)
def test_colour_modes(saved, mode, format):
    assert difference(saved(encoded(Image.fromarray(QUARTERS).convert(mode), format)).read(), QUARTERS) < 3


@pytest.mark.parametrize(
    ("pixels", "format"), [(GREY, "JPEG"), (GREY * np.uint16(257), "PNG"), (GREY * np.uint16(257), "TIFF")]
)
def test_grey_and_sixteen_bits(saved, pixels, format):
    assert difference(saved(encoded(pixels, format)).read(), np.dstack([GREY] * 3)) < 1


@pytest.mark.parametrize(
    ("at_least", "shape"), [((16, 8), (16, 8)), ((17, 8), (32, 16)), ((8, 32), (64, 32)), ((500, 9), (128, 64))]
)
def test_jpegs_shrink_no_further_than_allowed(saved, at_least, shape):
    assert saved(encoded(QUARTERS, exif=exif(6))).read(at_least).shape[:2] == shape


@pytest.mark.parametrize(
    "content", [JPEG, encoded(progressive=True), encoded(format="PNG")], ids=["jpeg", "prog", "png"]
)
def test_trailing_bytes_pass_and_truncation_does_not(saved, content):
    clean = saved(content).read()
    assert np.array_equal(saved(content + b"video" * 9000).read(), clean)
    for length in (20, len(content) // 2, len(content) - 3):
        with pytest.raises(UserError, match=r"猫\.jpg: .*(truncated|broken)"):
            saved(content[:length]).size()


def test_a_thumbnails_end_does_not_hide_truncation(saved):
    thumbnail = b"\xff\xe2" + struct.pack(">H", len(JPEG) + 2) + JPEG
    with pytest.raises(UserError, match="truncated"):
        saved(JPEG[:2] + thumbnail + JPEG[2:-200]).size()


def test_a_broken_exif_block_is_passed_over(saved):
    assert saved(encoded(exif=b"Exif\0\0nonsense")).size() == (40, 80)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (b"<html>", "not an image"), (encoded(format="BMP")[:999], "cannot be decoded")],
    ids=["empty", "html", "bmp"],
)
def test_broken_files_are_named(saved, content, cause):
    with pytest.raises(UserError, match=f"猫.jpg: .*{cause}"):
        saved(content).read()


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"gone\.jpg: cannot be read"):
        ImageFile(tmp_path / "gone.jpg").read()


def test_the_pixel_limit_holds_before_decoding(saved):
    jpeg = JPEG.replace(struct.pack(">HH", 40, 80), struct.pack(">HH", 60000, 60000), 1)
    bmp = encoded(format="BMP").replace(struct.pack("<II", 80, 40), struct.pack("<II", 60000, 60000), 1)
    for content in (jpeg, bmp):
        with pytest.raises(UserError, match="limit of 150,000,000 pixels"):
            saved(content).read()


def test_arrays():
    assert ImageArray(GREY).read().shape == (64, 128, 3)
    assert np.array_equal(ImageArray(np.dstack([QUARTERS, np.full_like(GREY, 255)])).read(), QUARTERS)
    assert ImageArray(QUARTERS).stamp() == ImageArray(QUARTERS.copy()).stamp() != ImageArray(QUARTERS[::-1]).stamp()
    for wrong in (QUARTERS.transpose(2, 0, 1), QUARTERS[None], QUARTERS[:0], QUARTERS * 1j, QUARTERS.astype(str)):
        with pytest.raises(UserError, match=r"of shape \(height, width\)"):
            picture_of(wrong)
    with pytest.raises(UserError, match="not NoneType"):  # what cv2.imread gives for a missing file
        picture_of(None)


def test_one_image_of_any_kind_is_told_from_several(saved):
    path = saved(encoded(QUARTERS, "PNG")).path
    for image in (path, Path(path), QUARTERS, jnp.asarray(QUARTERS), Image.fromarray(QUARTERS)):
        assert is_one_image(image) and not is_one_image([image]) and not is_one_image(iter([image]))
        assert np.array_equal(picture_of(image).read(), QUARTERS)
    assert is_one_image(GREY) and not is_one_image(QUARTERS[None]) and not is_one_image(jnp.asarray(QUARTERS[None]))


def test_a_picture_keeps_the_pixels_that_it_was_given():
    frame = QUARTERS.copy()
    picture = picture_of(frame)
    frame[:] = 0
    assert np.array_equal(picture.read(), QUARTERS)


@pytest.mark.parametrize("side", [8, 200])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_stamps_keep_their_values_and_come_with_the_header(saved, format, side):
    content = encoded(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8), format)
    expected = f"{len(content)}:{zlib.crc32(content if format == 'BMP' else content[:4096] + content[-4096:])}"
    assert saved(content).stamp() == expected
    image = saved(content)
    image.size()
    if format != "BMP":
        Path(image.path).unlink()
    assert image.stamp() == expected
