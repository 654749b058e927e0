"""What holds for all label formats alike."""

from collections import Counter

import pytest

from benchmarks.label_writers import WRITERS
from tests.bucket import bucket  # noqa: F401
from tests.data.exports import JPEG, all_of, names_by_split, refusal, revisions, write
from tests.support import finish
from yolojax.base import files
from yolojax.data.sources import open_data

SCENES = {
    "a": [("car", 20, 10, 40, 20), ("people", 0, 0, 7.5, 40)],
    "b 2": [("pedestrian", 71, 3, 9, 11.25)],
    "café": [("car", 1, 2, 3, 4)],
    "empty": [],
}
EXPECTED = {f"{s}.jpg": [(name, (x, y, x + w, y + h)) for name, x, y, w, h in boxes] for s, boxes in SCENES.items()}
LONE_FILES = {
    "cvat": "annotations.xml",
    "createml": "annotations.json",
    "csv": "labels.csv",
    "darknet": "obj.data",
    "label-studio": "project-1-at-2025-01-01.json",
    "open-images": "annotations-bbox.csv",
}
COUNT_BOXES = """
import sys
from tests.data.exports import all_of
for source in sys.argv[1:]:
    print(sum(map(len, all_of(source).values())))
"""
every_format = pytest.mark.parametrize("name", WRITERS)


def export(root, name, scenes=SCENES, images=None):
    pictures = {f"images/{stem}.jpg": JPEG for stem in images or scenes}
    return write(root, dict(WRITERS[name](scenes, 40, 80)) | pictures)


@every_format
def test_one_set_yields_the_same_boxes(tmp_path, name):
    assert all_of(export(tmp_path, name)) == EXPECTED


@pytest.mark.parametrize(("name", "file"), LONE_FILES.items())
def test_a_lone_label_file_is_a_source(tmp_path, name, file):
    found = all_of(f"{export(tmp_path, name)}/{file}")
    assert {"empty.jpg": []} | found == EXPECTED


@every_format
def test_files_from_windows_read_the_same(tmp_path, name):
    export(tmp_path, name)
    texts = {file: "\ufeff" + text.replace("\n", "\r\n") + "\r\n" for file, text in WRITERS[name](SCENES, 40, 80)}
    assert all_of(write(tmp_path, texts)) == EXPECTED


@every_format
def test_repeats_are_dropped_and_swapped_corners_put_right(tmp_path, name):
    scenes = {"a": [("car", 20, 10, 40, 20)] * 3, "b": [("car", 78, 10, -58, 20), ("car", 20, 30, 40, -20)]}
    source = export(tmp_path, name, scenes)
    box = ("car", (20, 10, 60, 30))
    assert all_of(source) == {"a.jpg": [box], "b.jpg": [("car", (20, 10, 78, 30)), box]}
    assert any(note.startswith("repeated boxes, dropped: 2") for note in open_data(source).notes)
    assert "repeated rows" in revisions(source) and (
        "swapped corners" in revisions(source) or name in ("dota", "labelme")
    )


@pytest.mark.parametrize("name", ["yolo", "voc", "coco"])
def test_clean_data_is_not_revised(tmp_path, name):
    assert not revisions(export(tmp_path, name))


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"yolo", "darknet"}))
def test_prefixed_folders_are_splits(tmp_path, name):
    export(tmp_path / "cars_train", name)
    export(tmp_path / "cars_val", name, {"z": SCENES["a"]})
    assert {split: len(names) for split, names in names_by_split(str(tmp_path)).items()} == {"train": 4, "val": 1}


@every_format
def test_names_that_never_match_are_shown_side_by_side(tmp_path, name):
    scenes = {"frame_1": SCENES["a"], "frame_2": SCENES["a"]}
    message = refusal(export(tmp_path, name, scenes, images=["IMG_1", "IMG_2"]))
    assert "frame_" in message and "IMG_1.jpg" in message


@every_format
def test_a_file_that_is_cut_short_or_too_large_is_named(tmp_path, name, monkeypatch):
    file, text = max(WRITERS[name]({"a": SCENES["a"] * 9}, 40, 80), key=lambda item: len(item[1]))
    source = export(tmp_path, name)
    cut = text[: text.rindex("\n", 0, -1) + 14] if file.endswith((".txt", ".csv")) else text[:-9]
    assert file in refusal(write(tmp_path, {file: cut}))
    with (tmp_path / file).open("r+b") as opened:
        opened.truncate(files.MAX_INDEX_BYTES + 1)  # a hole, which takes no room
    assert "the limit is" in refusal(source)


@pytest.mark.parametrize("name", ["coco", "labelme", "createml", "label-studio"])
def test_deep_json_is_refused(tmp_path, name):
    file, text = next(WRITERS[name](SCENES, 40, 80))
    export(tmp_path, name)
    deep = text[:-1] + (', "more": ' if text.endswith("}") else ", ") + "[" * 200_000
    assert "nests too deeply" in refusal(write(tmp_path, {file: deep}))


def test_the_older_formats_come_first(tmp_path):
    export(tmp_path, "labelme", {"a": [], "b": []})
    export(tmp_path, "csv", {"a": SCENES["café"]})
    source = export(tmp_path, "voc", {"a": SCENES["a"], "b": []})
    assert all_of(source)["a.jpg"] == EXPECTED["a.jpg"]
    assert "as Pascal VOC XML and as labelme JSON and as CSV" in open_data(source).notes[0]


@pytest.mark.slow
def test_in_a_bucket_a_label_file_costs_one_request(bucket, tmp_path):  # noqa: F811
    scenes = {f"{index}": SCENES["a"] for index in range(25)}
    for name in WRITERS:
        export(tmp_path / name, name, scenes)
    root = bucket.upload(tmp_path, "sets")
    sources = [f"{root}/{name}" for name in WRITERS] + [f"{root}/darknet/obj.data"]
    assert finish(bucket.python(COUNT_BOXES, *sources)).split() == ["50"] * len(sources)
    requests = Counter(request.name.removeprefix("sets/") for request in bucket.requests() if request.method == "GET")
    requests["darknet/obj.data"] -= 1  # a source is first asked for
    for name, writer in WRITERS.items():
        opened = 2 if name == "darknet" else 1
        assert {requests[f"{name}/{file}"] for file, _ in writer(scenes, 40, 80)} == {opened}
    assert sum(count for name, count in requests.items() if not (tmp_path / name).is_file()) < 12 * len(sources)
