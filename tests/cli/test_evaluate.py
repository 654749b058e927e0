"""`evaluate` agrees with `predict`, with validation, and with the detections that it saved."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.exports import write
from tests.support import TINY_RUN, metrics, yolojax
from yolojax import load
from yolojax.data import shapes
from yolojax.data.images import ImageFile
from yolojax.data.letterbox import Letterbox
from yolojax.data.sources import open_data
from yolojax.heads import GridHead
from yolojax.inference import engine
from yolojax.metrics.analysis import analyse
from yolojax.metrics.results_file import read_results

CROPS = [(32, 64), (64, 64), (64, 44), (44, 64)]


def coco_scenes(folder, count=20, first_id=1, overhang=0):
    """Scenes of several shapes, as one COCO file."""
    rng, images, annotations, files = np.random.default_rng(0), [], [], {}
    for index in range(count):
        scene, (height, width) = shapes._scene(rng, False, "", index), CROPS[index % len(CROPS)]
        pixels = cv2.resize(scene.picture.read()[..., ::-1], (width, height))
        files[f"{index}.png"] = cv2.imencode(".png", pixels)[1].tobytes()
        images.append({"id": index, "file_name": f"{index}.png", "height": height, "width": width})
        for box, label in zip(scene.boxes * ([width / 64, height / 64] * 2), scene.labels.tolist(), strict=True):
            bbox = [*box[:2].tolist(), box[2] - box[0] + overhang, box[3] - box[1]]
            annotations.append(
                {"id": len(annotations), "image_id": index, "category_id": label + first_id, "bbox": bbox}
            )
    categories = [{"id": label + first_id, "name": name} for label, name in enumerate(shapes.CLASSES)]
    write(folder, files | {"labels.json": {"images": images, "annotations": annotations, "categories": categories}})
    return folder


@pytest.fixture(scope="module", autouse=True)
def letterboxed():
    """The smallest network, fitted as the later families are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GridHead, "letterbox", True)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    coco_scenes(folder / "train")
    coco_scenes(folder / "val", first_id=11)
    return folder


@pytest.fixture(scope="module")
def run(letterboxed, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert (
        yolojax("train", *TINY_RUN, "logging.validate_epochs=60", "--epochs", 60, "--data", data, "--out", folder) == 0
    )
    return folder


@pytest.fixture
def evaluate(tmp_path):
    def scores(*arguments):
        assert yolojax("evaluate", *arguments, "--json", tmp_path / "scores.json") == 0
        return json.loads((tmp_path / "scores.json").read_text())

    return scores


def test_one_size_gives_one_result(run, data, evaluate, tmp_path):
    val, best_scores = open_data(str(data), splits=["val"]).splits["val"], {}
    for size in ("32", "32x32"):
        scores = evaluate(run, "--data", data, "--size", size, "--save-detections", tmp_path / "found.json")
        saved, _ = read_results(tmp_path / "found.json").by_sample(val)
        detector, pictures = load(run, size=size, score=0.001), [sample.picture for sample in val.samples]
        best_scores[size] = [found.scores[0] for found in saved]
        for predicted in (detector(pictures), map(detector.one, pictures)):
            np.testing.assert_allclose([found.scores[0] for found in predicted], best_scores[size], atol=1e-5)
        inputs = {detector._fitted(picture)[1][1].shape[:2] for picture in pictures}
        assert inputs == ({(24, 32), (32, 24), (32, 32)} if size == "32" else {(32, 32)})
        assert (scores["ap"] == pytest.approx(metrics(run)[-1]["ap"], abs=1e-6)) == (size == "32")
    assert best_scores["32"] != pytest.approx(best_scores["32x32"], abs=1e-3)
    assert evaluate(run, "--data", data)["ap"] == pytest.approx(metrics(run)[-1]["ap"], abs=1e-6)


def test_a_run_at_an_exact_size_keeps_it(data, evaluate, tmp_path):
    assert yolojax("train", *TINY_RUN, "--size", "32x32", "--data", data, "--out", tmp_path / "run") == 0
    assert load(tmp_path / "run")._fitted(ImageFile(data / "val/0.png"))[1][1].shape == (32, 32, 3)
    assert 0 < evaluate(tmp_path / "run", "--data", data)["ap"] == pytest.approx(metrics(tmp_path / "run")[-1]["ap"])


@given(st.lists(st.sampled_from(CROPS), max_size=60), st.integers(1, 5))
def test_batches_hold_one_shape_and_no_image_waits_long(sizes, batch):
    read = []
    images = (read.append(size) or (Letterbox(size, size, size), None) for size in sizes)
    positions = []
    for chunk in engine._batches_of_one_shape(images, batch):
        assert len({fit.size for fit, _ in chunk.values()}) == 1 and len(chunk) <= batch
        assert len(read) - min(chunk) <= engine.LONGEST_WAIT * batch + 1
        positions += chunk
    assert sorted(positions) == list(range(len(sizes)))


def test_the_recommended_score_gives_predict_the_promised_precision_and_recall(run, data, evaluate, capsys):
    best = evaluate(run, "--data", data, "--iou", 0.9)["best_f1"]
    assert f"threshold {best['threshold']}," in capsys.readouterr().out
    val = open_data(str(data), splits=["val"]).splits["val"]
    kept = analyse(val, load(run, score=best["threshold"])([sample.picture for sample in val.samples])).sweep
    assert best["f1"] > 0.2
    assert [kept.precision[-1], kept.recall[-1]] == pytest.approx([best["precision"], best["recall"]])


@pytest.mark.parametrize("overhang", [0, 12])
@pytest.mark.parametrize("source", ["", "labels.json"])
def test_saved_detections_of_a_held_out_fifth_score_as_they_did(run, evaluate, tmp_path, source, overhang):
    labels = coco_scenes(tmp_path / "undivided", overhang=overhang) / source
    direct = evaluate(run, "--data", labels, "--save-detections", tmp_path / "found.json")
    again = evaluate("--detections", tmp_path / "found.json", "--data", labels)
    assert again["per_class"].keys() == direct["per_class"].keys()
    assert again["ap"] == pytest.approx(direct["ap"], abs=1e-6) != 0


def test_saved_detections_have_the_category_ids_of_their_own_split(run, data, evaluate, tmp_path):
    direct = evaluate(run, "--data", data, "--save-detections", tmp_path / "found.json")
    assert {entry["category_id"] for entry in json.loads((tmp_path / "found.json").read_text())} == {11, 12, 13}
    for labels in (data, data / "val/labels.json"):
        assert evaluate("--detections", tmp_path / "found.json", "--data", labels)["ap"] == pytest.approx(direct["ap"])


def test_the_limit_follows_the_data_unless_it_is_given(run, evaluate, tmp_path):
    def most_found(*options):
        evaluate(
            run, "--data", tmp_path / "val", "--size", 160, "--iou", 1, "--save-detections", tmp_path / "f", *options
        )
        return np.bincount([entry["image_id"] for entry in json.loads((tmp_path / "f").read_text())]).max()

    labels = json.loads((coco_scenes(tmp_path / "val", count=2) / "labels.json").read_text())
    (tmp_path / "train").mkdir()
    assert (most_found(), most_found("--limit", 7)) == (300, 7)
    crowd = [{"id": 9 + n, "image_id": 1, "category_id": 1, "bbox": [n % 50, n // 50, 3, 3]} for n in range(170)]
    write(tmp_path, {"val/labels.json": labels | {"annotations": crowd}})
    assert most_found() == 400
