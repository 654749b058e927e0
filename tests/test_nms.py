import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.strategies import seeds
from yolojax.nms import suppress

compiled = jax.jit(suppress, static_argnames=("limit", "multi_label", "overlap", "block"))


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

    found = jax.device_get(compiled(boxes, scores, least_score, most_iou, limit, multi_label, block=block))
    wanted = greedy(boxes, scores, least_score, most_iou, multi_label)[:limit]
    count = len(wanted)
    assert found.indices[:count].tolist() == [row for row, _ in wanted]
    assert found.labels[:count].tolist() == [label for _, label in wanted]
    assert found.scores.tolist() == [scores[pair] for pair in wanted] + [-1] * (limit - count)


def test_a_suppressed_box_suppresses_nothing():
    chain = np.float32([[x, 0, x + 10, 10] for x in range(0, 27, 3)])
    found = compiled(chain, np.linspace(0.9, 0.1, 9, dtype=np.float32)[:, None], 0.0, 0.5, limit=9)
    assert found.take(jnp.asarray(chain))[found.scores > 0, 0].tolist() == [0, 6, 12, 18, 24]


def test_the_overlap_may_be_any_function():
    def nearness(a, b):
        return 1 / (1 + jnp.abs(a - b)[..., 0])

    points, scores = np.float32([[0], [0.5], [5], [5.2], [9]]), np.float32([[0.5], [0.9], [0.8], [0.7], [0.6]])
    kept = compiled(points, scores, 0.0, 0.5, limit=4, overlap=nearness)
    assert kept.indices[kept.scores > 0].tolist() == [1, 2, 4]


@pytest.mark.parametrize(("multi_label", "wanted"), [(False, [1]), (True, [1, 0])])
def test_other_classes_take_no_place_and_lend_no_box(multi_label, wanted):
    boxes, scores = np.float32([[0, 0, 9, 9], [20, 0, 29, 9]]), np.float32([[0.9, 0.4], [0.1, 0.5]])
    kept = compiled(boxes, scores, 0.2, 0.5, 2, multi_label, classes=np.array([False, True]))
    assert kept.indices[kept.scores > 0].tolist() == wanted
    assert set(kept.labels[kept.scores > 0].tolist()) == {1}
