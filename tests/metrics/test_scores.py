import json
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rich.console import Console

from tests.metrics.scenes import SIDE, dataset, detections, random_scenes, sample
from yolojax.cli.tables import class_table
from yolojax.data.sources import open_labels
from yolojax.metrics.matching import Comparison
from yolojax.metrics.results_file import read_results, write_results
from yolojax.metrics.scores import NUMBERS, classification_score, score
from yolojax.objects import Detections

BOX = [10, 10, 50, 50]


class Oracle(COCOeval):
    """pycocotools, told to ignore difficult objects."""

    def _prepare(self):
        super()._prepare()
        for annotation in self.cocoGt.anns.values():
            annotation["ignore"] = annotation["iscrowd"] or annotation.get("difficult", False)


def evaluated(labels, results, kind="bbox", **parameters):
    truth = COCO()
    truth.dataset = {"info": {}, **labels}
    truth.createIndex()
    oracle = Oracle(truth, truth.loadRes(results), kind)
    vars(oracle.params).update(parameters)
    oracle.evaluate()
    oracle.accumulate()
    return oracle


def pycocotools_numbers(labels, results, kind="bbox"):
    oracle = evaluated(labels, results, kind)
    oracle.summarize()
    return {name: None if value < 0 else value for name, value in zip(NUMBERS, oracle.stats, strict=True)}


def as_coco(split):
    annotations = [
        {
            "image_id": each.id,
            "category_id": split.category_ids[each.labels[row]],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": each.areas[row],
            "iscrowd": int(each.crowd[row]),
            "difficult": each.difficult[row],
        }
        for each in split.samples
        for row, (x1, y1, x2, y2) in enumerate(each.boxes.tolist())
    ]
    return {
        "images": [{"id": each.id, "height": SIDE, "width": SIDE} for each in split.samples],
        "categories": [{"id": category} for category in split.category_ids],
        "annotations": [{"id": number, **annotation} for number, annotation in enumerate(annotations, start=1)],
    }


def as_results(split, found, folder):
    write_results(folder / "found.json", split, found)
    return json.loads((folder / "found.json").read_text())


def plain_overlap(a, b, crowd):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return shared / (area_a if crowd else area_a + area_b - shared)


def plain_voc(split, found, label):
    """The devkit's procedure, one detection at a time: 11-point and all-point AP."""
    objects = sum(int(((each.labels == label) & ~each.difficult & ~each.crowd).sum()) for each in split.samples)
    guesses = [
        (guessed.scores[row], each, guessed.boxes[row].tolist())
        for each, guessed in zip(split.samples, found, strict=True)
        for row in np.flatnonzero(guessed.labels == label)
    ]
    taken, wrong, points = set(), 0, []
    for _, each, box in sorted(guesses, key=lambda guess: (-guess[0], guess[1].id)):
        rows = np.flatnonzero(each.labels == label)
        overlap = {row: plain_overlap(box, each.boxes[row].tolist(), each.crowd[row]) for row in rows}
        near = [row for row in rows if overlap[row] >= 0.5]
        best = max((row for row in near if not each.crowd[row]), key=overlap.get, default=None)
        if best is not None and each.difficult[best]:
            continue
        if best is not None and (each.id, best) not in taken:
            taken.add((each.id, best))
        elif each.crowd[near].any():
            continue
        else:
            wrong += 1
        points.append((len(taken) / objects, len(taken) / (len(taken) + wrong)))

    def precision(level):
        return max((precision for recall, precision in points if recall >= level), default=0)

    eleven, every = [step / 10 for step in range(11)], [step / objects for step in range(1, objects + 1)]
    return [np.mean([precision(level) for level in levels]) for levels in (eleven, every)]


@pytest.mark.parametrize("shape", [{}, {"difficult": 0.3}, {"images": 3, "classes": 1, "most_found": 300}])
@pytest.mark.parametrize("seed", range(4))
def test_coco_numbers_equal_pycocotools(seed, shape, tmp_path):
    split, found = random_scenes(seed, **shape)
    expected = pycocotools_numbers(as_coco(split), as_results(split, found, tmp_path))
    scores = score(split, found)
    assert {name: scores[name] for name in NUMBERS} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shape", "limit"),
    [({"classes": 300}, None), ({"most_found": 200}, 20), ({"images": 3, "classes": 1, "most_objects": 250}, None)],
)
def test_each_class_equals_pycocotools_at_any_limit(shape, limit, tmp_path):
    split, found = random_scenes(2, difficult=0.1, **{"most_found": 150} | shape)
    scores = score(split, found, limit)
    assert (scores["coco_limit"] > 100) == ("most_objects" in shape)
    oracle = evaluated(as_coco(split), as_results(split, found, tmp_path), maxDets=[scores["coco_limit"]])
    by_iou = oracle.eval["precision"][..., 0, 0].mean(axis=1)
    for row, expected in zip(scores["per_class"].values(), by_iou.T, strict=True):
        assert (row["ap"], row["ap50"]) == pytest.approx(
            (expected.mean(), expected[0]) if row["objects"] else (None, None)
        )


def test_the_order_of_an_images_detections_does_not_matter():
    split, found = random_scenes(0)
    distinct = [replace(each, scores=each.scores - 1e-5 * np.arange(len(each))) for each in found]
    assert score(split, [each[::-1] for each in distinct]) == score(split, distinct)


def test_masks_are_scored_as_by_pycocotools_given_their_similarity(tmp_path):
    def triangles(boxes):
        return [rle.frPyObjects([[x1, y1, x2, y1, x1, y2]], SIDE, SIDE)[0] for x1, y1, x2, y2 in boxes.tolist()]

    def mask_iou(objects, guessed):
        values = rle.iou(triangles(guessed.boxes), triangles(objects.boxes), objects.crowd.tolist())
        return np.reshape(values, (len(guessed), len(objects.labels)))

    split, found = random_scenes(0, difficult=0.1)
    labels, results = as_coco(split), as_results(split, found, tmp_path)
    for entries, images in [(labels["annotations"], split.samples), (results, found)]:
        for entry, mask in zip(entries, triangles(np.vstack([each.boxes for each in images])), strict=True):
            entry["segmentation"] = mask
    scores = score(split, Comparison(split, found, mask_iou))
    assert {name: scores[name] for name in NUMBERS} == pytest.approx(pycocotools_numbers(labels, results, "segm"))
    assert 0 < scores["ap"] != score(split, found)["ap"]


@dataclass(frozen=True)
class Poses(Detections):
    keypoints: np.ndarray


def test_key_points_are_scored_as_by_pycocotools_given_their_similarity(tmp_path):
    rng, sigmas = np.random.default_rng(0), np.array([0.05, 0.1])

    def corners(boxes):
        return boxes.reshape(-1, 2, 2).astype(float)

    def oks(objects, guessed):
        squares = np.square(guessed.keypoints[:, None] - corners(objects.boxes)[None]).sum(axis=-1)
        return np.exp(-squares / (8 * np.outer(objects.areas, sigmas**2))).mean(axis=-1)

    split, found = random_scenes(0, classes=2, most_found=100)
    poses = [Poses(**vars(each), keypoints=rng.normal(corners(each.boxes), 3)) for each in found]
    labels, results = as_coco(split), as_results(split, found, tmp_path)
    true = np.vstack([corners(each.boxes) for each in split.samples])
    for entries, points in [(labels["annotations"], true), (results, np.vstack([each.keypoints for each in poses]))]:
        for entry, (first, second) in zip(entries, points, strict=True):
            entry |= {"keypoints": [*first, 2, *second, 2], "num_keypoints": 2}
    oracle = evaluated(labels, results, "keypoints", kpt_oks_sigmas=sigmas)
    oracle.summarize()
    scores = score(split, Comparison(split, poses, oks), limit=20)
    names = ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar100")
    assert [scores[name] for name in names] == pytest.approx(oracle.stats[:6].tolist())
    assert 0 < scores["ap"] != score(split, found, limit=20)["ap"]


@pytest.mark.parametrize("seed", range(6))
def test_voc_scores_equal_a_plain_loop(seed):
    split, found = random_scenes(seed, difficult=0.2)
    expected = np.array([plain_voc(split, found, label) for label in range(len(split.classes))])
    scores = score(split, found)
    np.testing.assert_allclose([[row["voc07_ap"], row["voc_ap"]] for row in scores["per_class"].values()], expected)
    np.testing.assert_allclose([scores["voc07_map"], scores["voc_map"]], expected.mean(axis=0))


def test_real_results_give_the_twelve_numbers_of_pycocotools(shared):
    labels, results = (shared / "data/coco-scoring" / name for name in ("ground_truth.json", "detections.json"))
    expected = pycocotools_numbers(json.loads(labels.read_text()), json.loads(results.read_text())["annotations"])
    split = open_labels(str(labels), "val")
    scores = score(split, read_results(results).by_sample(split)[0])
    assert {name: scores[name] for name in NUMBERS} == pytest.approx(expected, abs=1e-6)


def test_undefined_scores_are_none_and_no_detections_score_zero(capfd):
    split = dataset(["cat", "dog"], sample([BOX], [0]))
    scores = json.loads(json.dumps(score(split, [detections()]), allow_nan=False))
    assert (scores["ap"], scores["voc07_map"], scores["ap_medium"], scores["ap_small"]) == (0, 0, 0, None)
    assert scores["per_class"]["dog"] == {"objects": 0, "ap": None, "ap50": None, "voc07_ap": None, "voc_ap": None}
    assert capfd.readouterr() == ("", "")


def test_a_split_without_objects_has_no_scores():
    split, found = dataset(["cat"], sample([], [])), [detections([BOX], [0.9], [0])]
    assert {score(split, found)[name] for name in (*NUMBERS, "voc07_map", "voc_map")} == {None}


def rendered(scores):
    console = Console(width=120)
    with console.capture() as capture:
        console.print(class_table(scores))
    return " ".join(capture.get().split())


@pytest.mark.parametrize(("count", "limit", "beyond"), [(100, 100, 0), (125, 300, 0.2), (400, 800, 0.75)])
def test_the_cap_on_scoring_rises_for_crowded_images_alone(count, limit, beyond):
    boxes = [[3 * step, 0, 3 * step + 2, 2] for step in range(count)]
    split, found = dataset(["cell"], sample(boxes, [0] * count)), [detections(boxes, [0.9] * count, [0] * count)]
    scores = score(split, found)
    assert [scores[key] for key in ("ap", "ar100", "voc_map")] == pytest.approx([1, 1, 1])
    assert (scores["coco_limit"], scores["beyond_coco_limit"]) == (limit, pytest.approx(beyond))
    assert (f"count {limit} detections of a class" in rendered(scores)) == bool(beyond)


def test_the_table_shows_names_as_they_are():
    scores = score(dataset(["[red]:cat:[/]", "absent"], sample([BOX], [0])), [detections([BOX], [0.9], [0])])
    assert "[red]:cat:[/] 1 1.000 1.000 1.000 1.000" in rendered(scores)


def test_top1_and_top5():
    split = dataset("abcdefg", *(sample([BOX], [label]) for label in (0, 4, 5, 0)))
    guesses = detections([BOX] * 7, np.linspace(1, 0, 7), range(7))
    assert classification_score(split, [guesses] * 3 + [detections()]) == {"top1": 0.25, "top5": 0.5}


def test_scoring_and_plotting_leave_jax_unimported():
    modules = ["metrics.results_file", "plots.report"]
    program = f"import sys, {', '.join(f'yolojax.{name}' for name in modules)}; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
