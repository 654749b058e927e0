import base64
import json

import numpy as np
import pytest

from tests.data.exports import BOX, JPEG, all_of, encoded, objects_of, refusal, revisions, val_of, write
from yolojax.data.formats import labelme as reader
from yolojax.data.images import ImageFile
from yolojax.data.sources import open_data
from yolojax.training.fingerprints import fingerprint

CAT = [("cat", BOX)]


def shape(kind="rectangle", points=((20, 10), (60, 30)), label="cat", **more):
    return {"label": label, "points": points, "shape_type": kind} | more


def labelme(*shapes, **more):
    return {"shapes": shapes or [shape()], "imagePath": "a.jpg", "imageHeight": 40, "imageWidth": 80} | more


def one(root, *shapes):
    return write(root, {"val/a.jpg": JPEG, "val/a.json": labelme(*shapes)})


@pytest.mark.parametrize(
    ("shapes", "boxes"),
    [
        ([shape(points=[[60, 10], [20, 30]])], [BOX]),
        ([shape(points=[[20, 10], [60, 10], [60, 30], [20, 30]])], [BOX]),
        ([shape("polygon", [[20, 30], [40, 10], [60, 20]])], [BOX]),
        ([{"label": "cat", "points": [[20, 30], [40, 10], [60, 20]]}], [BOX]),
        ([shape("circle", [[40, 20], [43, 24]])], [(35, 15, 45, 25)]),
        ([shape("mask"), shape("point", [[1, 1]]), shape("line", label="lane"), shape(label="__ignore__")], [BOX]),
        ([shape("polygon", [[x, 10], [x + 5, 10], [x, 30]], group_id=0) for x in (20, 55)], [BOX]),
        ([shape(group_id=1), shape(points=[[1, 1], [5, 5]], group_id=1)], [BOX, (1, 1, 5, 5)]),
    ],
    ids=["any-corner", "four-corners", "polygon", "version-2", "circle", "no-objects", "parts", "grouped-boxes"],
)
def test_shapes(tmp_path, shapes, boxes):
    dataset = val_of(one(tmp_path, *shapes))
    assert dataset.classes == ("cat",) and objects_of(dataset) == {"a.jpg": [("cat", box) for box in boxes]}


def test_a_windows_path_finds_a_renamed_files_image(tmp_path):
    document = labelme(imagePath="..\\..\\photos\\B.jpg")
    source = write(tmp_path, {"val/json/1.json": document, "photos/b.jpg": JPEG, "photos/c.jpg": JPEG})
    assert all_of(source) == {"b.jpg": CAT, "c.jpg": []}


@pytest.mark.parametrize("padding", [0, 2**24])
def test_an_embedded_image_serves_where_there_is_no_file(tmp_path, padding):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8)
    data = base64.b64encode(encoded(pixels, "PNG") + bytes(padding)).decode()
    dataset = val_of(write(tmp_path, {"val/a.json": labelme(imageData=data)}))
    assert objects_of(dataset) == {"a.json": CAT}
    np.testing.assert_array_equal(dataset.samples[0].picture.read(), pixels)
    other = write(tmp_path / "other", {"val/a.json": labelme(imageData=base64.b64encode(JPEG).decode())})
    assert fingerprint(val_of(other)) != fingerprint(dataset)


def noise(kind, side):
    return encoded(np.random.default_rng(0).integers(0, 256, (side, 2 * side, 3), np.uint8), kind)


def embedding(root, data, spell=str):
    document = labelme(imageData=data, imageHeight=None, imageWidth=None)
    return write(root, {"val/a.json": spell(json.dumps(document)).encode()})


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("side", [40, 90, 300])
@pytest.mark.parametrize("spelling", ["plain", "one-more-byte", "two-more-bytes", "escaped-slashes", "broken-lines"])
def test_an_embedded_image_equals_its_file(tmp_path, kind, side, spelling):
    image = noise(kind, side) + bytes({"one-more-byte": 1, "two-more-bytes": 2}.get(spelling, 0))
    data = (base64.encodebytes if spelling == "broken-lines" else base64.b64encode)(image).decode()
    source = embedding(tmp_path / "set", data, lambda text: text.replace("/", "\\/") if "slash" in spelling else text)
    (tmp_path / "image").write_bytes(image)
    picture, file = val_of(source).samples[0].picture, ImageFile(tmp_path / "image")
    assert (picture.size(), picture.stamp()) == ((side, 2 * side), file.stamp())
    np.testing.assert_array_equal(picture.read(), file.read())


def test_opening_does_not_unpack_a_large_embedded_image(tmp_path, monkeypatch):
    monkeypatch.delattr(reader, "_document")
    source = embedding(tmp_path, base64.b64encode(noise("JPEG", 300)).decode())
    assert objects_of(val_of(source)) == {"a.json": CAT}


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda data: data[:40_000], "truncated"), (lambda data: data[:9] + "*" + data[10:], "not an image in Base64")],
)
def test_a_damaged_embedded_image_is_refused(tmp_path, damage, message):
    assert message in str(refusal(embedding(tmp_path, damage(base64.b64encode(noise("JPEG", 300)).decode()))))


@pytest.mark.parametrize("image_first", [False, True])
@pytest.mark.parametrize("count", [1, 1000])
def test_every_shape_is_read_beside_a_large_embedded_image(tmp_path, image_first, count):
    shapes = [shape(points=[[1, 1], [10 + index / 20, 30]]) for index in range(count)]
    shapes[-1] |= {"mask": "A" * 9000}
    image = {"imageData": base64.b64encode(JPEG + bytes(100_000)).decode()}
    document = image | labelme(*shapes) if image_first else labelme(*shapes) | image
    dataset = val_of(write(tmp_path, {"val/a.jpg": JPEG, "val/a.json": document}))
    assert len(dataset.samples[0].boxes) == count


def test_folders_by_class_are_no_classification_set(tmp_path):
    contents = {f"{split}/{name}/a.jpg": JPEG for split in ("train", "val") for name in ("cat", "dog")}
    source = write(tmp_path, contents | {name.replace("jpg", "json"): labelme() for name in contents})
    assert not val_of(source).whole_image and objects_of(val_of(source)) == {"a.jpg": CAT}
    assert revisions(source)


def test_other_json_files_are_passed_over_and_lost_images_counted(tmp_path):
    write(tmp_path, {"val/notes.json": {"by": "me"}, "val/lost.json": labelme(imagePath="lost.jpg")})
    assert [problem.file for problem in open_data(one(tmp_path)).problems] == [f"{tmp_path}/val/lost.json"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (labelme(shape(), shape(label=None)), "shape 2: has no class name"),
        (labelme({"label": "cat"}), "shape 1: has no 'points'"),
        (labelme(shape(points=[[1, 2, 3]])), "pairs of x and y"),
        (labelme(shape(points=[[1, 2], [3, "x"]])), "'x' is not a number"),
        (labelme(shape("circle", [[1, 2]])), "a circle needs two points"),
        (labelme(7), "shape 1: has a value of the wrong kind"),
        (labelme(imageHeight=400), "as 80×400, but it is 80×40"),
        (labelme(imagePath="", imageData="?"), "b.json"),
    ],
)
def test_wrong_files_are_named(tmp_path, document, message):
    image = {} if "imageData" in document else {"val/b.jpg": JPEG}
    assert message in refusal(write(tmp_path, {"val/b.json": document} | image))


def test_one_images_file_is_no_source(tmp_path):
    assert "give the folder" in refusal(one(tmp_path) + "/val/a.json")
