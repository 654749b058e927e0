import json

import numpy as np
import pytest

from tests.metrics.scenes import dataset, detections, random_scenes, sample
from yolojax.metrics.analysis import Mistakes, analyse, similar_classes
from yolojax.metrics.matching import Comparison
from yolojax.metrics.results_file import rescore
from yolojax.metrics.scores import score


def cell(place, shift=0):
    return [50 * place + shift, 0, 50 * place + shift + 20, 20]


def test_each_kind_of_error():
    cat, dog, car = range(3)
    truth = sample([cell(place) for place in range(9)], [cat] * 7 + [dog, car], difficult=np.arange(9) == 6)
    ignored, right, second, shifted, nothing, beyond_top = cell(6), cell(0), cell(0), cell(1, 12), cell(20), cell(2)
    boxes = [ignored, right, second, shifted, cell(7), cell(8), nothing, beyond_top]
    analysis = analyse(dataset(["cat", "dog", "car"], truth), [detections(boxes, np.linspace(1, 0.3, 8), [cat] * 8)])
    assert analysis.breakdown.tolist() == [[1, 2, 1, 1, 1], [0] * 5, [0] * 5]
    assert analysis.summary()["errors"]["localisation"] == pytest.approx(2 / 6)


def test_threshold_confusion_and_worst_images():
    easy, hard = sample([cell(0)], [0], id=1), sample([cell(0), cell(1), cell(2)], [0, 1, 1], id=2)
    found = [
        detections([cell(0)], [0.9], [0]),
        detections([cell(0), cell(1), cell(0), cell(5)], [0.8, 0.7, 0.6, 0.1], [1, 0, 0, 0]),
    ]
    analysis = analyse(dataset(["a", "b"], easy, hard), found)
    assert analysis.sweep.best() == {"threshold": 0.3, "precision": 0.5, "recall": 0.5, "f1": 0.5}
    assert analysis.confusion.tolist() == [[2, 0, 0], [1, 0, 1], [0, 1, 0]]
    assert analysis.worst == [Mistakes(1, "2.jpg", missed=2, false=2)]
    assert {"labelled": None, "detected": "b", "count": 1} in analysis.summary()["confusion"]


def test_scores_and_analysis_can_share_a_comparison():
    split, found = random_scenes(0, difficult=0.2)
    compared, predicted = Comparison(split, found), [each[::2] for each in found]
    assert score(split, compared) == score(split, found)
    analysis = analyse(split, compared, predicted)
    assert analysis.summary() == analyse(split, found, predicted).summary() != analyse(split, found).summary()
    voc_aps = [row["voc_ap"] for row in score(split, compared)["per_class"].values()]
    assert [curve.area() for curve in analysis.curves.values()] == voc_aps


def test_a_threshold_never_splits_equal_scores():
    found = detections([cell(0), cell(1)], [0.5, 0.5], [0, 0])
    assert analyse(dataset(["a"], sample([cell(0)], [0])), [found]).sweep.best()["precision"] == 0.5


@pytest.mark.parametrize("shape", [{}, {"most_found": 0}, {"most_objects": 0}])
def test_every_object_is_in_the_confusion_matrix_once(shape):
    split, found = random_scenes(1, difficult=0.2, **shape)
    analysis = analyse(split, found)
    np.testing.assert_array_equal(analysis.confusion.sum(axis=1)[:-1], split.object_counts())
    assert json.loads(json.dumps(analysis.summary(), allow_nan=False)) == analysis.summary()


@pytest.mark.parametrize(
    ("classes", "alike"),
    [
        (["aeroplane", "bird", "tvmonitor"], True),
        (["cat", "car"], False),
        (["person", "dog"], True),
        (["person", "dog", "zebra"], False),
        (["Wine glass", "fork"], True),
        (["cat", "dog", "raccoon"], False),
    ],
)
def test_similar_classes(classes, alike):
    assert similar_classes(classes)[0, 1] == alike


def test_rescoring_favours_boxes_that_both_detectors_found():
    theirs = detections([cell(0), cell(1), cell(2)], [0.9, 0.8, 0.6], [0, 0, 0])
    ours = detections([cell(0), cell(1, 12), cell(2, 5)], [1, 1, 0.9], [1, 0, 0])
    both = rescore(theirs, ours)
    assert both.boxes.tolist() == [cell(2), cell(0), cell(1)]
    assert both.scores == pytest.approx([(0.6 + 0.9 * 0.6) / 2, 0.45, 0.4])
    assert rescore(theirs, detections()).scores == pytest.approx(theirs.scores / 2)
    assert len(rescore(detections(), ours)) == 0
