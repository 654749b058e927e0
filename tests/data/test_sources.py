import shutil

import pytest

from tests.data.exports import (
    JPEG,
    ROW,
    encoded,
    exif,
    objects_of,
    refusal,
    val_of,
    voc_object,
    voc_xml,
    write,
    yolo_pairs,
)
from yolojax.base.errors import UserError
from yolojax.data.classes import relabelled, with_classes
from yolojax.data.sources import Source, open_data, open_joined
from yolojax.training.fingerprints import fingerprint


def pets(root, *stems):
    return write(root, yolo_pairs(*stems) | {"classes.txt": "cat\ndog"})


def devkit(root, name="cat", **lists):
    stems = {stem for members in lists.values() for stem in members}
    contents = {f"JPEGImages/{s}.jpg": JPEG for s in stems} | {
        f"Annotations/{s}.xml": voc_xml(voc_object(name)) for s in stems
    }
    return write(root, contents | {f"ImageSets/Main/{split}.txt": "\n".join(lists[split]) for split in lists})


def sizes(data):
    return {name: len(dataset) for name, dataset in data.splits.items()}


def test_the_fifth_is_announced_and_the_same_for_every_call(tmp_path):
    source = pets(tmp_path, *"abcdefghij")
    data = open_data(source, splits=["train", "val"])
    assert "a fixed fifth" in data.notes[0]
    assert objects_of(data.splits["val"]) == objects_of(val_of(source))
    assert sorted([*objects_of(data.splits["train"]), *objects_of(data.splits["val"])]) == [
        f"{n}.jpg" for n in "abcdefghij"
    ]


def test_test_serves_for_a_missing_val(tmp_path):
    source = pets(tmp_path, "train/a", "test/b")
    data = open_data(source, splits=["validation"])
    assert list(objects_of(data.splits["validation"])) == ["b.jpg"] and "test split serves" in data.notes[0]
    assert sizes(open_data(source)) == {"train": 1, "test": 1}
    assert "no split 'dev'; it has train, test" in refusal(source, ["dev"])


def test_a_folder_is_a_split_only_beside_train(tmp_path):
    source = pets(tmp_path / "test", "a", "b")
    assert sizes(open_data(source)) == {"train": 1, "val": 1}
    (tmp_path / "train").mkdir()
    assert len(val_of(source)) == 2


def test_trainval_gives_up_its_val_images(tmp_path):
    assert sizes(open_data(devkit(tmp_path, trainval="abc", val="c"))) == {"train": 2, "val": 1}


def test_leaks_and_images_in_no_split_are_announced(tmp_path):
    notes = open_data(devkit(tmp_path, train="ab", val="b", other="c")).notes
    assert "in no split, left out: 1" in notes[0] and "also trained on: 1" in notes[1]


def test_broken_files_give_one_message_or_are_left_out(tmp_path):
    source = pets(tmp_path, "val/a", "val/b", "val/c")
    write(tmp_path, {"images/val/a.jpg": JPEG[:-99], "labels/val/b.txt": "9 .5 .5 .5 .5"})
    message = refusal(source)
    assert "a.jpg: the image is truncated (and 1 more" in message and "--skip-bad" in message
    data = open_data(source, skip_bad=True)
    assert list(objects_of(data.splits["val"])) == ["c.jpg"]
    assert [(problem.fatal, problem.line) for problem in data.problems] == [(True, None), (True, 1)]


def test_what_is_no_data_set_says_why(tmp_path):
    assert "no such file or folder" in refusal(str(tmp_path / "gone"))
    assert "holds no images" in refusal(str(tmp_path))
    assert "unpack it first" in refusal(write(tmp_path, {"export.zip": b"PK"}) + "/export.zip")


def test_training_needs_an_object(tmp_path):
    source = pets(tmp_path, "train/a", "val/b")
    write(tmp_path, {"labels/train/a.txt": ""})
    assert "has a labelled object" in refusal(source, ["train"])


def test_validation_needs_an_object_too_but_only_for_training(tmp_path):
    source = pets(tmp_path, "train/a", "val/b")
    write(tmp_path, {"labels/val/b.txt": ""})
    assert "split 'val' has a labelled object" in refusal(source, ["train", "val"])
    assert len(val_of(source)) == 1
    assert "no validation image holds an object" in open_data(source).notes[0]


def test_a_class_that_only_validation_holds_is_named(tmp_path):
    source = pets(tmp_path, "train/a", "val/b")
    write(tmp_path, {"labels/val/b.txt": ROW + "1 .5 .5 1 1"})
    assert "only the validation images hold 'dog'" in open_data(source, splits=["train", "val"]).notes[0]


@pytest.mark.parametrize("source", ["shapes", "shapes-dense"])
def test_shapes(source):
    from yolojax.data.shapes import scenes

    assert objects_of(val_of(source)) == objects_of(scenes("val", dense=source == "shapes-dense"))


def test_links_are_followed_but_not_in_circles(tmp_path):
    pets(tmp_path / "real", "val/a")
    (tmp_path / "real/again").symlink_to(tmp_path / "real")
    (tmp_path / "view").mkdir()
    (tmp_path / "view/data").symlink_to(tmp_path / "real")
    assert len(val_of(str(tmp_path / "view"))) == 1


def test_class_folders(tmp_path):
    names = ["train/cat/1.jpg", "train/train/1.JPEG", "val/train/1.jpg"]
    splits = open_data(write(tmp_path, dict.fromkeys(names, JPEG))).splits
    assert splits["val"].whole_image and splits["val"].classes == ("cat", "train")
    assert objects_of(splits["val"]) == {"1.jpg": [("train", (0, 0, 80, 40))]}
    assert len(with_classes(splits["train"], ["cat"])) == 1


@pytest.mark.parametrize("folders", [("images/train", "images/val"), ("train/images", "train/masks"), ("train", "val")])
def test_unlabelled_detection_data_is_not_class_folders(tmp_path, folders):
    assert "no labels" in refusal(write(tmp_path, {f"{folder}/a.jpg": JPEG for folder in folders}))


def test_joining_unites_classes_and_keeps_ids_apart(tmp_path):
    old, new = devkit(tmp_path / "07", train="1", val="2", test="3"), devkit(tmp_path / "12", "ant", trainval="12")
    train = [Source(path=old, split="trainval"), Source(path=new, split="trainval")]
    splits = open_joined(train, [Source(path=old, split="test")]).splits
    assert splits["train"].classes == splits["val"].classes == ("cat", "ant")
    assert [sample.labels[0] for sample in splits["train"].samples] == [0, 0, 1, 1]
    assert len({sample.id for sample in splits["train"].samples}) == 4


@pytest.mark.parametrize("split", ["val", "trainval"])
def test_a_split_on_both_sides_is_refused(tmp_path, split):
    source = devkit(tmp_path, train="a", val="b")
    with pytest.raises(UserError, match="both sides"):
        open_joined([Source(path=source, split=split)], [Source(path=f"{source}/.", split="validation")])


def test_joined_sources_without_splits(tmp_path):
    first, second = Source(path=pets(tmp_path / "x", *"abc")), Source(path=pets(tmp_path / "y", *"de"))
    assert sizes(open_joined([first], [second])) == {"train": 3, "val": 2}
    assert sizes(open_joined([first], [first])) == {"train": 2, "val": 1}
    assert sum(sizes(open_joined([first, second], [])).values()) == 5


def test_choosing_and_relabelling_classes(tmp_path):
    source = pets(tmp_path, "val/a")
    write(tmp_path, {"labels/val/a.txt": ROW + "1 .5 .5 1 1"})
    dataset = val_of(source)
    assert objects_of(with_classes(dataset, ["dog"])) == {"a.jpg": [("dog", (0, 0, 80, 40))]}
    with pytest.raises(UserError, match="no class 'cow'"):
        with_classes(dataset, ["cow"])
    moved = relabelled(dataset, ["cow", "dog"])
    assert (moved.classes, moved.category_ids) == (("cow", "dog", "cat"), (2, 1, 0))
    assert objects_of(moved) == objects_of(dataset)


@pytest.mark.parametrize(
    "change",
    [
        {"labels/val/a.txt": "1 .5 .5 .5 .5"},
        {"labels/val/a.txt": "0 .5 .5 .5 .4"},
        {"classes.txt": "cat\nfox"},
        {"images/val/a.jpg": encoded(quality=50)},
        {"images/val/a.jpg": encoded(exif=exif(3))},
        {"images/val/b.jpg": JPEG},
    ],
)
def test_a_fingerprint_survives_copying_but_no_change(tmp_path, change):
    original = fingerprint(val_of(pets(tmp_path / "here", "val/a")))
    shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copy)
    assert fingerprint(val_of(str(tmp_path / "there"))) == original
    assert fingerprint(val_of(write(tmp_path / "there", change))) != original


@pytest.mark.parametrize(
    ("name", "images", "boxes", "classes"),
    [("bccd", 364, 4886, 3), ("raccoon", 200, 217, 1), ("voc2007-320", 4011, 12459, 20), ("coco-100", 100, 852, 80)],
)
def test_real_data(shared, name, images, boxes, classes):
    splits = open_data(str(shared / "data" / name)).splits
    samples = [sample for dataset in splits.values() for sample in dataset.samples]
    assert (len(samples), sum(len(sample.boxes) for sample in samples)) == (images, boxes)
    assert len(splits["val"].classes) == classes
    assert all(sample.picture.read().shape == (sample.height, sample.width, 3) for sample in samples[::100])
