"""A stored run resumes with the split that it had, and with a note if its data reads differently now."""

import shutil

import pytest
import yaml

from tests.support import TINY_RUN, metrics, yolojax
from tests.training.test_runs import assert_identical
from yolojax.data import splits
from yolojax.data.sources import open_data


@pytest.fixture
def undivided(scenes, tmp_path):
    """The 22 training scenes, named as pairs of Roboflow's copies."""
    for kind in ("images", "labels"):
        (tmp_path / "data" / kind).mkdir(parents=True)
        for file in (scenes / kind / "train").iterdir():
            shutil.copy(file, tmp_path / "data" / kind / f"{int(file.stem) // 2}_png.rf.{file.stem}{file.suffix}")
    (tmp_path / "data/classes.txt").write_text("circle\nsquare\ntriangle")
    return tmp_path / "data"


@pytest.fixture
def train(tmp_path):
    return lambda data, *rest: yolojax("train", *TINY_RUN, "--data", data, "--out", tmp_path / "run", *rest)


@pytest.fixture
def train_as_format_1(train, tmp_path, monkeypatch):
    """Such a run held images out by their names alone, and kept no note of which."""

    def run(data):
        with monkeypatch.context() as patch:
            patch.setattr(splits, "by_group", lambda names, *_: splits.by_name(names))
            assert train(data) == 0
        config = yaml.safe_load((file := tmp_path / "run/config.yaml").read_text())
        del config["fingerprints"]["held_out"], config["exact_size"]
        file.write_text(yaml.safe_dump(config))
        return config["fingerprints"]["data"]

    return run


def data_fingerprint(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())["fingerprints"]["data"]


def test_a_run_keeps_its_fifth_whatever_would_be_chosen_now(train, undivided, tmp_path, monkeypatch):
    assert train(undivided) == 0
    unbroken = shutil.copytree(tmp_path / "run", tmp_path / "unbroken")
    monkeypatch.setattr(splits, "by_group", lambda *_: pytest.fail("the fifth was chosen again"))
    assert train(undivided) == 0
    assert_identical(tmp_path / "run", unbroken)


def test_a_run_of_format_1_keeps_its_leaky_fifth(train, train_as_format_1, undivided, tmp_path):
    before, sides = train_as_format_1(undivided), open_data(str(undivided)).splits
    names = sorted(sample.name for split in sides.values() for sample in split.samples)
    held_out = {sample.name for sample in sides["val"].samples}
    assert [name in held_out for name in names] != splits.by_name(names).tolist()
    for epochs in (5, 6):
        assert train(undivided, "--epochs", epochs) == 0
        assert (data_fingerprint(tmp_path / "run"), metrics(tmp_path / "run")[-1]["epoch"]) == (before, epochs)


def test_a_run_of_format_1_keeps_its_split_of_prefixed_folders(train, train_as_format_1, scenes, tmp_path, capsys):
    for kind, (split, folder) in [(k, s) for k in ("images", "labels") for s in (("train", "a"), ("val", "b"))]:
        shutil.copytree(scenes / kind / split, tmp_path / "data" / folder / kind)
    (tmp_path / "data/classes.txt").write_text("circle\nsquare\ntriangle")
    before = train_as_format_1(tmp_path / "data")
    for folder, name in (("a", "cars_train"), ("b", "cars_val")):
        (tmp_path / "data" / folder).rename(tmp_path / "data" / name)
    for epochs in (5, 6):
        assert train(tmp_path / "data", "--epochs", epochs) == 0
        assert "keeps the split that it had" in capsys.readouterr().out
        assert data_fingerprint(tmp_path / "run") == before


def test_only_a_newer_rule_excuses_other_labels_and_only_once(train, train_as_format_1, undivided, capsys):
    train_as_format_1(undivided)
    labels = undivided / "labels/0_png.rf.0.txt"
    for rows, status, said in [
        (1, 1, "differs in the data"),
        (2, 0, "reads differently"),
        (2, 1, "differs in the data"),
    ]:
        labels.write_text(f"0 0.5 0.5 0.2 0.{3 + status}\n" * rows)
        assert train(undivided, "--epochs", 5) == status
        assert said in "".join(capsys.readouterr())
