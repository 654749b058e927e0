"""Data in the emulated bucket: the same as on a disk, at few requests."""

import json
from collections import Counter

import numpy as np
import pytest

from tests.bucket import bucket  # noqa: F401
from tests.data.exports import JPEG, ROW, coco_json, encoded, objects_of, val_of, voc_xml, write, yolo_pairs
from tests.support import finish
from yolojax.base import buckets, files
from yolojax.training.fingerprints import fingerprint

# ruff: noqa: F811

pytestmark = pytest.mark.slow

OPEN = """
import json, sys
from tests.data.exports import objects_of, val_of
from yolojax.training.fingerprints import fingerprint
for source in sys.argv[1:]:
    dataset = val_of(source)
    print(json.dumps([objects_of(dataset), fingerprint(dataset)]))
"""
OPEN_DESPITE_DAMAGE = """
import logging
from yolojax import UserError
from yolojax.data.sources import open_data
logging.disable()
try:
    data = open_data("gs://bucket/pets", splits=["val"], skip_bad=True)
    print(len(data.splits["val"]), *data.problems)
except UserError as error:
    print(error)
"""


def noise(side):
    return np.random.default_rng(0).integers(0, 256, (side, 2 * side, 3), np.uint8)


def pictures():
    """Each way that an image's header and stamp can be spread over its file."""
    large = encoded(noise(800), quality=100)
    return {
        "small.jpg": JPEG,
        "é 100%#?.jpg": JPEG,
        "medium.jpg": encoded(noise(400), quality=100),
        "large.jpg": large,
        "large-png.png": encoded(noise(700), "PNG"),
        "long-header.jpg": encoded(noise(600), quality=100, icc_profile=bytes(600_000)),
        "video-appended.jpg": JPEG + bytes(300_000),
        "trailer.jpg": large + bytes(1000),
        "just-past-the-head.jpg": JPEG + bytes(buckets.HEAD_BYTES - len(JPEG) + 1),
        "bitmap.bmp": encoded(noise(400), "BMP"),
        "scan.tif": encoded(noise(400), "TIFF", compression="tiff_lzw"),
    }


def labels_of(layout, images):
    stems = list(map(files.stem, images))
    yolo = {f"valid/labels/{stem}.txt": ROW for stem in stems}
    yolo |= {"valid/labels/small.txt": "", "valid/labels/large.txt": ROW + " " * 600_000}
    coco = coco_json(*images)
    coco["images"] = [image | {"height": 0, "width": 0} for image in coco["images"]]
    return {
        "data.yaml": yolo | {"data.yaml": "val: ../valid/images\nnames: [cat]"},
        "classes.txt": yolo | {"classes.txt": "cat"},
        "voc": {f"valid/annotations/{stem}.xml": voc_xml(size=(0, 0)) for stem in stems},
        "coco": {"valid/_annotations.coco.json": coco},
    }[layout]


@pytest.mark.parametrize("layout", ["data.yaml", "classes.txt", "voc", "coco"])
def test_opening_takes_two_requests_an_image_and_one_a_label_file(bucket, tmp_path, layout):
    images = pictures()
    labels = labels_of(layout, images)
    images = {f"valid/images/{name}": content for name, content in images.items()}
    local = val_of(write(tmp_path, images | labels | {"valid/images/.hidden/a.jpg": JPEG, "__MACOSX/a.jpg": ""}))
    printed = finish(bucket.python(OPEN, bucket.upload(tmp_path, "pets") + "/"))
    assert printed.strip() == json.dumps([objects_of(local), fingerprint(local)])

    requests = bucket.requests()
    reads = Counter(request.name.removeprefix("pets/") for request in requests if request.method == "GET")
    assert {name: reads[name] for name in labels} == dict.fromkeys(labels, 1)
    assert {name: reads[name] for name in images if reads[name] not in (1, 2)} == {}
    assert len(requests) - sum(reads[name] for name in images | labels) <= 20
    for name in ("valid/images/large.jpg", "valid/images/large-png.png"):
        assert sum(request.sent for request in requests if request.name == f"pets/{name}") < len(images[name]) / 4


def test_holding_a_fifth_out_takes_no_more_requests(bucket, tmp_path):
    images = {f"images/{number}.jpg": encoded(noise(200 + 80 * number), quality=100) for number in range(10)}
    local = val_of(write(tmp_path, yolo_pairs(*map(str, range(10))) | images | {"classes.txt": "cat"}))
    printed = finish(bucket.python(OPEN, bucket.upload(tmp_path, "pets")))
    assert printed.strip() == json.dumps([objects_of(local), fingerprint(local)])
    reads = Counter(request.name.removeprefix("pets/") for request in bucket.requests())
    assert max(reads[name] for name in images) == 1
    assert {count for name, count in reads.items() if name.endswith(".txt")} == {1}


def test_images_that_a_list_names_are_not_asked_for_one_by_one(bucket, tmp_path):
    stems = [str(number) for number in range(50)]
    listed = "".join(f"../images/{stem}.jpg\n" for stem in stems)
    write(tmp_path, yolo_pairs(*stems) | {"lists/data.yaml": "val: val.txt\nnames: [cat]", "lists/val.txt": listed})
    printed = finish(bucket.python(OPEN, bucket.upload(tmp_path, "pets") + "/lists/data.yaml"))
    assert len(json.loads(printed)[0]) == 50
    assert len(bucket.requests()) <= 2 * 50 + 20


def test_decoding_an_image_takes_one_request(bucket):
    bucket.write("a.jpg", encoded(noise(600), quality=100))
    program = "from yolojax.data.images import ImageFile\nprint(ImageFile('gs://bucket/a.jpg').read().shape)"
    assert finish(bucket.python(program)) == "(600, 1200, 3)\n"
    assert len(bucket.requests()) == 1


def test_a_walk_is_a_request_for_each_thousand_files_however_they_lie(bucket, tmp_path):
    names = [f"{number // 4}{'/-.'[number % 3]}{number}" for number in range(2100)]
    local = files.walk(write(tmp_path, dict.fromkeys(names, "")))
    bucket.write("pets-too/a.jpg", JPEG)
    program = "import sys\nfrom yolojax.base import files\nprint(*files.walk(sys.argv[1]))"
    printed = finish(bucket.python(program, bucket.upload(tmp_path, "pets")))
    assert printed.split() == [path.replace(str(tmp_path), "gs://bucket/pets") for path in local]
    assert [request.method for request in bucket.requests()] == ["LIST"] * 3


def test_questions_are_answered_as_on_a_disk_and_never_from_an_old_listing(bucket):
    for name, content in {"set/a/b.jpg": JPEG, "set/empty": b"", "set/long": bytes(11), "set/marked/": b""}.items():
        bucket.write(name, content)
    program = """
    import pytest
    from yolojax import UserError
    from yolojax.base import buckets
    from yolojax.base import files
    root = "gs://bucket/set"
    assert files.read_bytes(f"{root}/empty") == b""
    assert files.children(root) == [f"{root}/{name}" for name in ("a", "empty", "long", "marked")]
    assert files.walk(root) == [f"{root}/{name}" for name in ("a/b.jpg", "empty", "long")]
    for name, kind in {"a": "folder", "marked": "folder", "a/b.jpg": "file", "empty": "file", "lo": None}.items():
        assert files.exists(f"{root}/{name}") == bool(kind), name
        assert files.is_folder(f"{root}/{name}") == (kind == "folder"), name
    assert files.exists("gs://bucket") and not files.exists("gs://absent/set")
    with pytest.raises(UserError, match="has 11 bytes; the limit is 10"):
        files.read_bytes(f"{root}/long", 10)
    with pytest.raises(UserError, match="set/gone: cannot be read: No such file"):
        files.read_bytes(f"{root}/gone")
    buckets.write(f"{root}/empty", b"no longer")
    buckets.write(f"{root}/a/c.jpg", b"new")
    assert files.read_bytes(f"{root}/empty") == b"no longer"
    assert f"{root}/a/c.jpg" in files.walk(root) and files.exists(f"{root}/a/c.jpg")
    """
    finish(bucket.python(program))


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ({"method": "GET|LIST", "name": "", "times": 4}, "2\n"),
        ({"method": "GET", "name": "a.jpg", "status": 429, "times": 4}, "2\n"),
        ({"method": "GET", "name": "a.jpg", "status": 403}, "1 gs://bucket/pets/images/val/a.jpg: cannot be read"),
        ({"method": "GET", "name": "a.jpg"}, "gs://bucket/pets/images/val/a.jpg: the bucket refused or did not"),
        ({"method": "LIST", "name": ""}, "gs://bucket/pets: the bucket refused or did not answer"),
    ],
)
def test_passing_errors_are_retried_and_an_outage_is_not_taken_for_broken_files(bucket, tmp_path, fault, outcome):
    write(tmp_path, yolo_pairs("val/a", "val/b") | {"classes.txt": "cat"})
    bucket.upload(tmp_path, "pets")
    bucket.fail(**fault)
    printed = finish(bucket.python(OPEN_DESPITE_DAMAGE))
    assert printed.startswith(outcome)
    assert printed.count("\n") == 1
