import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import seeds
from yolojax.nms import suppress

compiled = jax.jit(suppress, static_argnames=("limit", "multi_label", "block"))


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def greedy(boxes, scores, least_score, most_iou, multi_label):
    pairs = [(row, label) for row, label in np.ndindex(scores.shape) if multi_label or label == scores[row].argmax()]
    kept = []
    for row, label in sorted(pairs, key=lambda pair: -scores[pair]):
        rivals = (other for other, its_label in kept if its_label == label)
        if scores[row, label] > least_score and all(overlap(boxes[row], boxes[other]) <= most_iou for other in rivals):
            kept.append((row, label))
    return kept


@pytest.mark.parametrize(("limit", "multi_label", "block"), [(300, True, 512), (20, True, 7), (300, False, 16)])
@given(seeds, st.sampled_from([0.0, 0.31, 0.99]), st.sampled_from([0.0, 0.2113, 0.5117]), st.booleans())
def test_nms_equals_a_plain_greedy_loop(limit, multi_label, block, seed, least_score, most_iou, ties):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 30, (50, 2))
    boxes = np.hstack([corners, corners + rng.integers(5, 25, (50, 2))]).astype(np.float32)
    scores = rng.random((50, 3), np.float32).round(1 if ties else 7)

    found = jax.device_get(compiled(boxes, scores, least_score, most_iou, limit, multi_label, block))
    wanted = greedy(boxes, scores, least_score, most_iou, multi_label)[:limit]
    count = len(wanted)
    assert found.boxes[:count].tolist() == [boxes[row].tolist() for row, _ in wanted]
    assert found.labels[:count].tolist() == [label for _, label in wanted]
    assert found.scores.tolist() == [scores[pair] for pair in wanted] + [-1] * (limit - count)


def test_a_suppressed_box_suppresses_nothing():
    chain = np.float32([[x, 0, x + 10, 10] for x in range(0, 27, 3)])
    found = compiled(chain, np.linspace(0.9, 0.1, 9, dtype=np.float32)[:, None], 0.0, 0.5, limit=9)
    assert found.boxes[found.scores > 0, 0].tolist() == [0, 6, 12, 18, 24]
