"""Scores on real data, and the installed package."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import finish, metrics, start, write_scenes, yolojax
from yolojax import load
from yolojax.data.sources import open_data
from yolojax.metrics.scores import score


def test_evaluate_gives_pycocotools_twelve_numbers(shared, tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    from yolojax.metrics.scores import NUMBERS

    truth, results = (shared / "data/coco-scoring" / name for name in ("ground_truth.json", "detections.json"))
    assert yolojax("evaluate", "--detections", results, "--data", truth, "--json", tmp_path / "scores.json") == 0
    labels = COCO(str(truth))
    oracle = COCOeval(labels, labels.loadRes(json.loads(results.read_text())["annotations"]), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert [scores[name] for name in NUMBERS] == pytest.approx(oracle.stats.tolist(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "ap"), [("yolov9t-coco.pt", 0.4515), ("yolov8n-coco.pt", 0.4294)])
def test_published_weights_score_as_in_pytorch(shared, tmp_path, weights, ap):
    finish(
        start(
            "evaluate",
            shared / "weights" / weights,
            "--data",
            shared / "data/coco-100",
            "--size",
            "640x640",
            "--json",
            tmp_path / "s",
        )
    )
    assert json.loads((tmp_path / "s").read_text())["ap"] == pytest.approx(ap, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["yolov7-tiny", "yolov8-n"])
def test_the_other_families_train_through_the_same_command(tmp_path, model):
    scenes, run = write_scenes(tmp_path / "scenes", train=400, val=32), tmp_path / "run"
    arguments = "--model", model, "--data", scenes, "--size", 64, "--epochs", 6, "--out", run
    finish(start("train", *arguments))
    assert metrics(run)[-1]["skipped_steps"] == 0
    assert metrics(run)[-1]["ap50"] > 0.4
    assert yolojax("evaluate", run, "--data", scenes) == 0


@pytest.mark.slow
def test_the_wheel_passes_the_shapes_benchmark_outside_the_checkout(tmp_path):
    checkout, source, site = Path(__file__).parents[2], tmp_path / "source", tmp_path / "site"
    shutil.copytree(checkout, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "tests", "runs", "build"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = source.glob("dist/*.whl")
    shutil.unpack_archive(wheel, site, "zip")
    environment = os.environ | {"PYTHONPATH": str(site), "JAX_NUM_CPU_DEVICES": "1", "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-m", "yolojax.train"], cwd=tmp_path, env=environment, check=True)
    assert (site / "yolojax/configs/yolov1-voc.yaml").exists()
    assert metrics(tmp_path / "runs/train-1")[-1]["ap50"] >= 0.98
    assert (tmp_path / "runs/train-1/predictions.jpg").exists()


@pytest.mark.slow
def test_trimmed_images_of_mixed_shapes_stream_in_order_and_score_as_well(shared):
    dataset = open_data(str(shared / "data/coco-100"), splits=["val"]).splits["val"]
    part = replace(dataset, samples=dataset.samples[:16])
    trimmed, square = (load(shared / "weights/yolov8n-coco.pt", size=size, score=0.1) for size in (640, "640x640"))
    pictures = [sample.picture for sample in part.samples]
    assert len({trimmed._fitted(picture)[1][0].size for picture in pictures}) > 2
    assert score(part, trimmed(pictures))["ap"] > score(part, square(pictures))["ap"] - 0.03 > 0.2
