import json
from dataclasses import replace

import numpy as np
import pytest

from tests.metrics.scenes import dataset, detections, random_scenes, sample
from yolojax.base.errors import UserError
from yolojax.metrics.results_file import read_results, write_results

SPLIT = dataset(["cat", "dog"], sample([], [], id=7), sample([], [], id="porch"))
ENTRY = {"image_id": 7, "category_id": 4, "bbox": [1, 2, 3, 4], "score": 0.5}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "found.json"


@pytest.mark.parametrize("most_found", [0, 20])
def test_round_trip(path, most_found):
    split, found = random_scenes(0, most_found=most_found)
    write_results(path, split, found)
    for read, written in zip(read_results(path).by_sample(split)[0], found, strict=True):
        np.testing.assert_equal(vars(read), vars(written))


def test_entries_are_grouped_by_image_and_sorted_by_score(path):
    entries = [ENTRY, ENTRY | {"image_id": "porch"}, ENTRY | {"image_id": "7", "category_id": 1, "score": 0.9, "id": 3}]
    path.write_text(json.dumps({"annotations": entries}))
    first, second = read_results(path).by_sample(SPLIT)[0]
    assert (first.scores.tolist(), first.labels.tolist()) == ([0.9, 0.5], [0, 1])
    assert second.boxes.tolist() == [[1, 2, 4, 6]]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (ENTRY | {"image_id": 8}, "no image with the id 8"),
        (ENTRY | {"category_id": 2}, "no category with the id 2"),
        (ENTRY | {"bbox": [1, 2, 3]}, "bbox"),
        (ENTRY | {"bbox": [1, 2, -3, 4]}, "bbox"),
        (ENTRY | {"bbox": [float("inf"), 2, 3, 4]}, "bbox"),
        (ENTRY | {"score": float("nan")}, "score"),
        ({key: ENTRY[key] for key in ("image_id", "category_id", "bbox")}, "score"),
        ("cat", "cat"),
    ],
)
def test_a_bad_entry_is_named(path, entry, cause):
    path.write_text(json.dumps([ENTRY, entry]))
    with pytest.raises(UserError, match=rf"found\.json: entry 2: .*{cause}"):
        read_results(path).by_sample(SPLIT)[0]


@pytest.mark.parametrize("content", [None, b"[{", b"\xff\xd8\xff", b"{}", b"3", pytest.param(b"[" * 10**6, id="deep")])
def test_a_bad_file_is_named(path, content):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match=r"found\.json"):
        read_results(path).by_sample(SPLIT)[0]


def cell(place):
    return [50 * place, 0, 50 * place + 20, 20]


@pytest.mark.parametrize(
    ("classes", "truth", "written", "read", "note"),
    [
        (1, [0], [1], [0], "count from 1"),
        (3, [0, 2], [1, 3], [0, 2], "count from 1"),
        (3, [0, 1], [1, 2], [0, 1], "count from 1"),
        (3, [1, 2], [1, 2], [1, 2], ""),
        (3, [0, 1], [0, 2], [0, 2], ""),
        (3, [0, 2], [1, 2], [1, 2], "ambiguous"),
        (80, [11, 79], [13, 90], [11, 79], "COCO's"),
    ],
)
def test_ids_that_count_from_one_are_told_from_the_labels_own(path, classes, truth, written, read, note):
    split = dataset([*map(str, range(classes))], sample([cell(place) for place in range(len(truth))], truth, id=7))
    entries = [ENTRY | {"category_id": id_, "bbox": [50 * place, 0, 20, 20]} for place, id_ in enumerate(written)]
    path.write_text(json.dumps(entries))
    (found,), notes = read_results(path).by_sample(replace(split, category_ids=tuple(range(classes))))
    assert found.labels.tolist() == read
    assert [note in each for each in notes] == [True] * bool(note)


def test_our_own_wrong_classes_are_not_taken_for_a_shift(path):
    split = replace(dataset("ab", sample([cell(0)], [0])), category_ids=(0, 1))
    write_results(path, split, [detections([cell(0)], [0.9], [1])], "val")
    (found,), notes = read_results(path).by_sample(split)
    assert (found.labels.tolist(), notes) == ([1], [])
