import json

import numpy as np
import pytest

from tests.references.yolov7 import build


def diagnose(sizes, name="yolov7-tiny", **options):
    sizes = np.float32(sizes).reshape(-1, 2)
    return build(name, **options).head.diagnose(np.array_split(np.hstack([0 * sizes, sizes]), 3), (640, 640))


@pytest.mark.parametrize(("misfits", "refitted"), [(0, False), (2, False), (3, True)])
def test_anchors_are_refitted_when_under_98_percent_are_covered(misfits, refitted):
    found = diagnose([(30, 30)] * (100 - misfits) + [(600, 4)] * misfits)
    assert ("anchors" in found.options) == bool(found.notes) == refitted
    assert found.figures == {"uncovered": 0 if refitted else misfits / 100, "uncovered_before_refit": misfits / 100}


def test_a_ratio_of_exactly_four_does_not_fit():
    sizes = [(40, 10), (10, 2.5), (39, 10), (10, 2.6)]
    assert diagnose(sizes, anchors=[[[10, 10]] * 3] * 3).figures["uncovered_before_refit"] == 0.5


@pytest.mark.parametrize(("name", "levels"), [("yolov7-tiny", 3), ("yolov7-w6", 4)])
def test_refitting_finds_the_clusters_and_can_be_stored(name, levels):
    clusters = np.array([(2 * 1.6**step, 40 * 1.3**step) for step in range(3 * levels)])
    sizes = np.repeat(clusters, 3000, axis=0) * np.random.default_rng(0).uniform(0.99, 1.01, (9000 * levels, 2))
    found = diagnose(sizes, name)
    assert found == diagnose(sizes, name)
    assert "refitted" in found.notes[0]
    stored = build(name, **json.loads(json.dumps(found.options)))
    np.testing.assert_allclose(stored.head.anchors, clusters.reshape(levels, 3, 2), atol=0.1, rtol=0.002)


@pytest.mark.parametrize("copies", [1, 500])
def test_one_shape_of_box_still_gives_distinct_anchors(copies):
    found = diagnose([(2, 2)] * copies)
    assert found.options["anchors"][0][0] == [2, 2]
    assert len(np.unique(np.reshape(found.options["anchors"], (9, 2)), axis=0)) == 9


def test_the_old_anchors_stay_if_refitting_covers_no_more():
    found = diagnose([(0, 0), (0.1, 0.1), (30, 30), (30, 30)])
    assert (found.options, found.figures["uncovered"]) == ({}, 0.5)
    assert "no better" in found.notes[0]


def test_no_boxes_change_nothing():
    assert build().head.diagnose([], (640, 640)) == ({}, [], {"uncovered": 0, "uncovered_before_refit": 0})
