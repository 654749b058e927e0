"""Which image a label file belongs to, and which split a folder or a written path means."""

import pytest

from tests.data.exports import (
    BOX,
    JPEG,
    ROW,
    all_of,
    coco_json,
    names_by_split,
    objects_of,
    refusal,
    revisions,
    val_of,
    voc_xml,
    write,
    yolo_pairs,
)
from yolojax.base.errors import UserError
from yolojax.data.problems import PREFIXED_SPLITS
from yolojax.data.sources import open_data

CAT = [("cat", BOX)]
CLASSES = {"classes.txt": "cat"}
YAML = {"data.yaml": "train: images/train\nval: images/val\nnames: [cat]"}


def counts(source):
    """Each image's objects, by its whole name."""
    return {s.name: len(s.boxes) for dataset in open_data(source).splits.values() for s in dataset.samples}


@pytest.mark.parametrize("described", [{"data.yaml": "train: images\nnames: [cat]"}, CLASSES], ids=["yaml", "layout"])
def test_folders_called_images_or_labels_inside_images(tmp_path, described):
    stems = ["a", "images/a", "labels/a", "images/images/a", "day/images/a", "day/labels/a", "day/a"]
    contents = {f"images/{stem}.jpg": JPEG for stem in stems}
    for count, stem in enumerate(stems, start=1):
        contents[f"labels/{stem}.txt"] = "".join(f"0 .5 .5 .5 .{n + 1}\n" for n in range(count))
    source = write(tmp_path, contents | described)
    expected = {f"images/{stem}.jpg": count for count, stem in enumerate(stems, start=1)}
    assert counts(source) == expected
    (tmp_path / "images/a.jpg").unlink()
    (tmp_path / "labels/images/a.txt").rename(tmp_path / "labels/images/b.txt")
    assert counts(source) == {name: n for name, n in expected.items() if n > 1} | {"images/images/a.jpg": 0}


@pytest.mark.parametrize(
    ("labels", "images", "others"),
    [
        ("labels/val/signs", "images/val/signs", "images/val/empty"),
        ("labels/val", "images/val", "images/val/empty"),
        ("val/signs", "val/signs", "val/empty/images"),
        ("val/day_labels", "val/day_images", "val/night_images"),
    ],
)
@pytest.mark.parametrize("others_remain", [True, False])
@pytest.mark.parametrize("suffix", ["txt", "xml"])
def test_a_lost_images_labels_never_go_to_a_namesake(tmp_path, labels, images, others, others_remain, suffix):
    def label(stem):
        return ROW if suffix == "txt" else voc_xml(filename=f"{stem}.jpg")

    contents = {"train/t.jpg": JPEG, f"train/t.{suffix}": label("t"), f"{others}/2.jpg": JPEG}
    contents |= {f"{labels}/2.{suffix}": label(2), f"{images}/1.jpg": JPEG, f"{labels}/1.{suffix}": label(1)}
    if not others_remain and labels != "labels/val":
        del contents[f"{images}/1.jpg"], contents[f"{labels}/1.{suffix}"]
        contents |= {f"{others}/3.jpg": JPEG, f"{others}/3.{suffix}": label(3)}
    source = write(tmp_path, contents | CLASSES)
    assert counts(source)[f"{others}/2.jpg"] == 0
    assert [problem.file for problem in open_data(source).problems] == [f"{source}/{labels}/2.{suffix}"]
    assert revisions(source)


def test_labels_in_one_folder_serve_images_in_several(tmp_path):
    images = dict.fromkeys(["images/day/a.jpg", "images/night/b.jpg", "images/night/c.jpg", "images/d.jpg"], JPEG)
    source = write(tmp_path, images | {f"labels/{stem}.txt": ROW for stem in "abcd"} | CLASSES)
    assert counts(source) == dict.fromkeys(images, 1) and not revisions(source)


@pytest.mark.parametrize(
    ("described", "orphan"),
    [
        (CLASSES, "images/val/x.txt"),
        (CLASSES, "old/x.txt"),
        (YAML, "labels/val/gone/x.txt"),
        (YAML, "images/val/x.txt"),
    ],
)
def test_label_files_without_an_image_are_counted_wherever_they_lie(tmp_path, described, orphan):
    others = {orphan: ROW, "README.txt": "12 images", "images/val/notes.txt": "by me"}
    data = open_data(write(tmp_path, yolo_pairs("train/a", "val/b") | described | others))
    assert data.notes == [f"label files without an image, left out: 1 (first: {tmp_path}/{orphan})"]


@pytest.mark.parametrize("described", [CLASSES, YAML], ids=["layout", "yaml"])
def test_a_split_whose_files_never_match_is_an_error(tmp_path, described):
    contents = yolo_pairs("train/a") | {"images/val/IMG_1.jpg": JPEG, "labels/val/frame_1.txt": ROW}
    source = write(tmp_path, contents | described)
    with pytest.raises(UserError, match=r"labels/val/frame_1\.txt: .* split 'val' .* images/val/IMG_1\.jpg"):
        open_data(source, skip_bad=True)
    assert len(open_data(source, splits=["train"]).splits["train"]) == 1


def test_a_label_folder_may_spell_its_split_another_way(tmp_path):
    source = write(tmp_path, yolo_pairs("train/a") | {"images/val/b.jpg": JPEG, "labels/valid/b.txt": ROW} | YAML)
    assert objects_of(val_of(source)) == {"b.jpg": CAT} and revisions(source)


@pytest.mark.parametrize(
    ("label", "image"),
    [
        ("0a1b2c3d-a", "a"),
        ("a", "0a1b2c3d-a"),
        ("12345678__0a1b2c3d-my_cat_2", "My cat (2)"),
        ("0a1b2c3d__a%20b", "a b"),
    ],
)
def test_label_studios_hash(tmp_path, label, image):
    picture = {f"val/images/{image}.jpg": JPEG}
    exports = [
        {f"val/labels/{label}.txt": ROW} | CLASSES,
        {f"val/Annotations/{label}.xml": voc_xml()},
        {"val/result.json": coco_json(f"images/{label}.jpg")},
    ]
    for index, contents in enumerate(exports):
        assert list(all_of(write(tmp_path / str(index), contents | picture)).values()) == [CAT]


def test_two_hashes_are_two_images(tmp_path):
    contents = yolo_pairs("val/b") | {"labels/val/0a1b2c3d-a.txt": ROW, "images/val/ffffffff-a.jpg": JPEG}
    assert objects_of(val_of(write(tmp_path, contents | CLASSES))) == {"b.jpg": CAT, "ffffffff-a.jpg": []}


@pytest.mark.parametrize("pattern", ["cars_{}", "{}-cars", "Cars 2024 {} set", "test_rig_{}", "data/cars_{}/day"])
def test_prefixed_split_folders(tmp_path, pattern):
    train, val = pattern.format("train"), pattern.format("valid")
    source = write(tmp_path, yolo_pairs(f"{train}/a", f"{train}/b", f"{val}/c") | CLASSES)
    assert names_by_split(source) == {
        "train": [f"images/{train}/{s}.jpg" for s in "ab"],
        "val": [f"images/{val}/c.jpg"],
    }
    assert revisions(source) == {PREFIXED_SPLITS}


@pytest.mark.parametrize("folders", [("bullet_train", "crash_test"), ("train", "val", "old_train", "old_val")])
def test_other_folders_that_mention_a_split_are_none(tmp_path, folders):
    source = write(tmp_path, yolo_pairs(*(f"{folder}/{folder}" for folder in folders)) | CLASSES)
    assert len(all_of(source)) == 2 and not revisions(source)


def test_class_folders_in_prefixed_splits(tmp_path):
    names = ["pets_train/cat/1.jpg", "pets_train/dog/1.jpg", "pets_val/dog/1.jpg"]
    assert names_by_split(write(tmp_path, dict.fromkeys(names, JPEG))) == {"train": names[:2], "val": names[2:]}


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("images/train", "holdout/images"),
        ("images/train", "/gone/pets/holdout/images/"),
        ("images", "../images"),
        ("images/train", "other/images/train"),
        ("/gone/images", "/gone/night/images"),
        ("images/train", "labels/extra"),
        ("list.txt", "night/list.txt"),
    ],
)
def test_a_missing_val_path_leads_to_no_other_folder(tmp_path, train, val):
    contents = yolo_pairs("train/a") | {"list.txt": "images/train/a.jpg", "extra/b.jpg": JPEG}
    source = write(tmp_path / "pets", contents | {"data.yaml": f"train: {train}\nval: {val}\nnames: [cat]"})
    assert f"no images are at '{val}', its val split" in refusal(source)


def test_a_missing_train_path_leads_to_no_other_folder(tmp_path):
    source = write(tmp_path, yolo_pairs("val/a") | {"data.yaml": "train: day/images\nval: images/val\nnames: [cat]"})
    assert "no images are at 'day/images'" in refusal(source)


@pytest.mark.parametrize("start", ["/content/pets", "pets", "../pets", "D:\\test\\pets", "/home/me/train"])
def test_stale_starts_are_still_dropped(tmp_path, start):
    settings = f"train: {start}/images/train\nval: {start}/images/val\nnames: [cat]"
    source = write(tmp_path, yolo_pairs("train/a", "val/b") | {"data.yaml": settings})
    assert names_by_split(source) == {"train": ["images/train/a.jpg"], "val": ["images/val/b.jpg"]}


def test_a_listed_validation_image_is_not_taken_from_training(tmp_path):
    contents = {"data.yaml": "train: images/train\nval: val.txt\nnames: [cat]", "val.txt": "images/val/a.jpg"}
    assert "lists 'images/val/a.jpg', which is not there" in refusal(write(tmp_path, yolo_pairs("train/a") | contents))
