import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolojax.data.images import ImageArray
from yolojax.data.letterbox import GREY, Letterbox


@pytest.mark.parametrize(
    ("original", "size"),
    [((1080, 1920), (384, 640)), ((4000, 3000), (640, 480)), ((427, 640), (480, 640)), ((500, 600), (640, 640))],
)
def test_common_shapes_lose_their_padding(original, size):
    assert Letterbox.of(original, (640, 640), letterbox=True).trimmed(32).size == size


def test_a_stretched_image_has_nothing_to_trim():
    fit = Letterbox.of((100, 400), (448, 448), letterbox=False)
    assert fit.trimmed(64) == fit


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([(320, 320), (192, 448)]), st.sampled_from([32, 64]))
def test_trimming_takes_only_grey(height, width, size, stride):
    picture = ImageArray(np.random.default_rng(0).integers(0, GREY, (height, width, 3), np.uint8))
    whole = Letterbox.of((height, width), size, letterbox=True)
    trimmed = whole.trimmed(stride)
    assert trimmed.size[0] % stride == trimmed.size[1] % stride == 0
    ours, theirs = trimmed.pixels(picture), whole.pixels(picture)
    np.testing.assert_array_equal(ours[ours != GREY], theirs[theirs != GREY])
    np.testing.assert_allclose(trimmed.to_original(np.array([trimmed.frame])), [[0, 0, width, height]], atol=1e-3)
