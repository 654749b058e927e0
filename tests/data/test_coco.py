import json
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from tests.data.exports import BOX, JPEG, coco_json, encoded, objects_of, refusal, revisions, val_of, write
from yolojax.data.formats.recognise import catalogue_of
from yolojax.data.problems import Report
from yolojax.data.sources import open_data, open_labels

CAT = [("cat", BOX)]


def one(root, document):
    return write(root, {"val/a.jpg": JPEG, "val/labels.json": document})


@pytest.mark.parametrize(
    ("label_file", "written", "image"),
    [
        ("annotations/instances_val2017.json", "a.jpg", "val2017/a.jpg"),
        ("valid/_annotations.coco.json", "a.jpg", "valid/a.jpg"),
        ("annotations/instances_Validation.json", "a.jpg", "images/Validation/a.jpg"),
        ("val.json", "C:\\Users\\me\\A.JPG", "images/a.jpg"),
        ("val.json", "/label-studio/upload/1/%C3%A9%20a.jpg", "images/e\u0301 a.jpg"),
    ],
    ids=["coco", "roboflow", "cvat", "windows", "label-studio"],
)
def test_layouts(tmp_path, label_file, written, image):
    source = write(tmp_path, {label_file: coco_json(written), image: JPEG, "train/a.jpg": b"a namesake"})
    for dataset in (val_of(source), val_of(f"{source}/{label_file}")):
        assert list(objects_of(dataset).values()) == [CAT]
        assert dataset.samples[0].picture.path == f"{source}/{image}"


@pytest.mark.parametrize("label_file", ["result.json", "annotations/instances_default.json"])
def test_exports_without_splits(tmp_path, label_file):
    contents = {label_file: coco_json("images/a.jpg", "images\\b.jpg"), "images/a.jpg": JPEG, "images/b.jpg": JPEG}
    splits = open_data(write(tmp_path, contents | {"notes.json": {"categories": []}})).splits
    assert objects_of(splits["train"]) | objects_of(splits["val"]) == {"a.jpg": CAT, "b.jpg": CAT}


def test_a_missing_image_is_not_taken_from_another_split(tmp_path):
    source = write(tmp_path, {"val.json": coco_json("a.jpg", "b.jpg"), "val/a.jpg": JPEG, "train/b.jpg": JPEG})
    assert "val.json: image b.jpg is not in" in refusal(source)


def test_addresses_in_a_file_are_never_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(epath.backend.fsspec_backend, "fs", lambda path: pytest.fail(f"looked up {path}"))
    source = one(tmp_path, coco_json("gs://bucket/b.jpg", "https://example.invalid/c.jpg"))
    assert "is not in" in refusal(source)
    pictures = [sample.picture.path for sample in open_labels(str(source)).samples]  # which a report reads
    assert [Path(path).name for path in pictures if Path(path).is_relative_to(tmp_path)] == ["b.jpg", "c.jpg"]


def test_captions_are_passed_over_and_rival_files_refused(tmp_path):
    contents = {"instances_val.json": coco_json("a.jpg"), "captions_val.json": {"images": []}, "a.jpg": JPEG}
    assert len(val_of(write(tmp_path, contents))) == 1
    assert "name the file to use" in refusal(write(tmp_path, {"val_fixed.json": coco_json("a.jpg")}))


@pytest.mark.parametrize("parent", ["pets", "cat"])
def test_an_unused_parent_category_is_no_class(tmp_path, parent):
    categories = [
        {"id": 0, "name": parent, "supercategory": "none"},
        {"id": 7, "name": "unused", "supercategory": parent},
        {"id": 90, "name": "cat", "supercategory": parent},
    ]
    dataset = val_of(one(tmp_path, coco_json("a.jpg", categories=categories)))
    assert (dataset.classes, dataset.category_ids) == (("unused", "cat"), (7, 90))
    assert objects_of(dataset) == {"a.jpg": CAT}


def test_splits_numbered_apart_agree_on_their_classes(tmp_path):
    categories = [{"id": 2, "name": "cat", "supercategory": "pet"}, {"id": 1, "name": "pet"}]
    write(tmp_path, {"train/a.jpg": JPEG, "train/labels.json": coco_json("a.jpg", categories=categories)})
    source = one(tmp_path, coco_json("a.jpg"))
    assert val_of(source).classes == open_data(source).splits["train"].classes == ("pet", "cat")
    assert objects_of(val_of(source)) == {"a.jpg": CAT}


@pytest.mark.parametrize(
    "changes",
    [
        {"category_id": "1", "image_id": 0.0, "bbox": ["20", "10", "40.0", 20]},
        {"bbox": [], "segmentation": [[20, 10, 60, 10, 40, 30]]},
    ],
    ids=["text", "polygon"],
)
def test_ordinary_files_read_as_clean_ones(tmp_path, changes):
    dataset = val_of(one(tmp_path, "\ufeff" + json.dumps(coco_json("a.jpg", **changes))))
    assert objects_of(dataset) == {"a.jpg": CAT}
    assert (dataset.samples[0].areas.tolist(), dataset.samples[0].crowd.tolist()) == ([800], [False])


def test_crowds_and_areas_are_kept(tmp_path):
    sample = val_of(one(tmp_path, coco_json("a.jpg", iscrowd=1, area=123.5))).samples[0]
    assert (sample.crowd.tolist(), sample.areas.tolist(), sample.id) == ([True], [123.5], 0)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (coco_json("a.jpg", category_id=5), "annotation 1 of a.jpg: category id 5"),
        (coco_json("a.jpg", image_id=5), "image id 5"),
        (coco_json("a.jpg", bbox=[1, 2, 3]), "'bbox' must be"),
        (coco_json("a.jpg", bbox=[1, 2, 3, None]), "None is not a number"),
        (coco_json("a.jpg", bbox=[0.1, 0.2, 0.3, 0.4]), "fractions"),
        (coco_json("a.jpg") | {"images": [{"id": 0, "file_name": "a.jpg"}] * 2}, "an 'id' of its own"),
        (coco_json("a.jpg") | {"categories": [{"id": 1}]}, "needs a 'name'"),
        (coco_json("a.jpg") | {"categories": [{"id": 1, "name": None}]}, "needs a 'name'"),
        ('{"images": [\n{"id": ', "line 2: is not valid JSON"),
        ('{"images": ' + "[" * 100_000, "nests too deeply"),
    ],
    ids=["category", "image", "short", "null", "fractions", "same-id", "no-name", "null-name", "cut", "deep"],
)
def test_wrong_files_are_named(tmp_path, document, message):
    error = refusal(one(tmp_path, document))
    assert "labels.json" in error and message in error


def test_labels_for_scoring_stay_as_written_and_need_no_images(tmp_path):
    write(tmp_path, {"train.json": coco_json(*"abcdef", bbox=[70.1, 10, 30.3, 0])})
    dataset = open_labels(str(tmp_path / "train.json"), "val")
    assert [sample.id for sample in dataset.samples] == list(range(6))
    assert dataset.samples[0].boxes.tolist() == [[70.1, 10, 70.1 + 30.3, 10]]


def test_labels_for_scoring_match_pycocotools(shared):
    from pycocotools.coco import COCO

    path = str(shared / "data/coco-scoring/ground_truth.json")
    oracle, dataset = COCO(path), open_labels(path, "val")
    assert {sample.id for sample in dataset.samples} == set(oracle.imgs)
    for sample in dataset.samples:
        boxes = np.hstack([sample.boxes[:, :2], sample.boxes[:, 2:] - sample.boxes[:, :2]])
        ours = np.column_stack([boxes, sample.areas, sample.crowd, np.array(dataset.category_ids)[sample.labels]])
        theirs = [[*a["bbox"], a["area"], a["iscrowd"], a["category_id"]] for a in oracle.imgToAnns[sample.id]]
        np.testing.assert_allclose(ours, np.reshape(theirs, (-1, 7)), rtol=0, atol=1e-12)


@pytest.mark.parametrize("homes", [("images", "images"), ("v9/images", "v10/images")], ids=["shared", "copied"])
def test_of_two_exports_the_later_is_read(tmp_path, homes):
    exports = {"v9/labels.json": coco_json(*"ab"), "v10/labels.json": coco_json(*"bc", bbox=[1, 2, 3, 4])}
    images = {f"{home}/{stem}.jpg": JPEG for home, stems in zip(homes, ("ab", "bc"), strict=True) for stem in stems}
    source = write(tmp_path / "all", {f"val/{name}": content for name, content in (exports | images).items()})
    moved = [("cat", (1, 2, 4, 6))]
    assert len(val_of(source)) == len(open_labels(source)) == 3
    assert objects_of(val_of(source)) == {"a": CAT, "b": moved, "c": moved}
    assert "val/v10/labels.json lists b too" in open_data(source).problems[0].cause
    assert "a second export of the same images" in revisions(source)


def test_batches_that_only_share_names_are_joined(tmp_path):
    contents = {f"val/{batch}/labels.json": coco_json("a.jpg") for batch in "12"}
    source = write(tmp_path, contents | {"val/1/a.jpg": JPEG, "val/2/a.jpg": encoded(quality=50)})
    assert len(val_of(source)) == 2 and not revisions(source)


def test_labels_for_scoring_keep_repeats_and_negative_sizes(tmp_path):
    document = coco_json("a.jpg", bbox=[60, 30, -40, -20])
    document["annotations"] *= 2
    assert open_labels(one(tmp_path, document)).samples[0].boxes.tolist() == [[60, 30, 20, 10]] * 2


def test_each_split_keeps_its_own_category_ids(tmp_path):
    names = {"train": ["ant", "cat", "dog"], "test": ["ant", "cat"], "val": ["dog", "cat"]}
    for split, own in names.items():
        categories = [{"id": id_, "name": name} for id_, name in enumerate(own, start=1)]
        write(tmp_path, {f"{split}.json": coco_json("a.jpg", categories=categories)})
    catalogue = catalogue_of(str(tmp_path), Report(), labels_only=True)
    assert (catalogue.classes, catalogue.category_ids) == (("ant", "cat", "dog"), (1, 2, 3))
    assert catalogue.split_category_ids == {"val": (4, 2, 1)}
