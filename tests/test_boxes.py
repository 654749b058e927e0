import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import boxes
from yolojax.boxes import iou as plain_iou

iou = jax.jit(plain_iou)


@given(boxes(), boxes())
def test_iou_is_symmetric_and_a_share(a, b):
    assert iou(a, b) == iou(b, a)
    assert 0 <= iou(a, b) <= 1


@given(boxes(least=1))
def test_a_box_overlaps_itself_wholly(a):
    assert iou(a, a) == 1


@given(boxes(), boxes(), st.integers(-100, 100), st.sampled_from([0.5, 2, 3]))
def test_iou_ignores_shift_and_scale(a, b, shift, scale):
    assert iou(a * scale + shift, b * scale + shift) == pytest.approx(float(iou(a, b)), abs=1e-6)


@given(boxes(least=1), boxes(least=1), boxes(least=1))
def test_one_minus_iou_obeys_the_triangle_inequality(a, b, c):
    assert 1 - iou(a, c) <= (1 - iou(a, b)) + (1 - iou(b, c)) + 1e-6


@given(boxes(side=16), boxes(side=16))
def test_iou_equals_a_count_of_cells(a, b):
    masks = np.zeros((2, 64, 64), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, (4 * np.stack([a, b])).astype(int), strict=True):
        mask[y1:y2, x1:x2] = True
    assert iou(a, b) == pytest.approx(masks.all(0).sum() / max(masks.any(0).sum(), 1), abs=1e-6)
