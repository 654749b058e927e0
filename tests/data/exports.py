"""Small data sets, written as labelling tools write them. Every image is 40 high and 80 wide unless told."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from yolojax.base.errors import UserError
from yolojax.data.formats.recognise import catalogue_of
from yolojax.data.problems import Report
from yolojax.data.sources import open_data

BOX = (20, 10, 60, 30)
ROW = "0 0.5 0.5 0.5 0.5\n"  # BOX as YOLO text


def encoded(pixels=None, format="JPEG", **options):
    if pixels is None:
        pixels = np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8)
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, format, **options)
    return buffer.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


JPEG = encoded()


def write(root, contents):
    for name, content in contents.items():
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(root)


def voc_object(name="cat", box=BOX, extra=""):
    corners = "".join(f"<{tag}>{v}</{tag}>" for tag, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>\n"


def voc_xml(*objects, filename="", size=(40, 80), extra=""):
    head = f"<filename>{filename}</filename><size><width>{size[1]}</width><height>{size[0]}</height></size>{extra}"
    return f"<annotation>{head}\n{''.join(objects or [voc_object()])}</annotation>"


def coco_json(*names, categories=None, **changes):
    """One BOX an image, of the last category."""
    categories = categories or [{"id": 1, "name": "cat"}]
    box = {"category_id": categories[-1]["id"], "bbox": [20, 10, 40, 20]} | changes
    return {
        "images": [{"id": i, "file_name": name, "height": 40, "width": 80} for i, name in enumerate(names)],
        "annotations": [{"id": i + 1, "image_id": i} | box for i in range(len(names))],
        "categories": categories,
    }


def yolo_pairs(*stems, images="images", labels="labels"):
    return {f"{images}/{stem}.jpg": JPEG for stem in stems} | {f"{labels}/{stem}.txt": ROW for stem in stems}


def objects_of(dataset):
    """Image name without its folders → (class name, box) of each object."""
    return {
        sample.name.rpartition("/")[2]: [
            (dataset.classes[label], tuple(box))
            for label, box in zip(sample.labels, sample.boxes.astype(float).round(2).tolist(), strict=True)
        ]
        for sample in dataset.samples
    }


def val_of(source):
    return open_data(source, splits=["val"]).splits["val"]


def refusal(source, splits=None):
    with pytest.raises(UserError) as caught:
        open_data(source, splits=splits)
    return str(caught.value)


def all_of(source):
    """`objects_of` for every split together."""
    splits = open_data(source).splits.values()
    return {name: found for dataset in splits for name, found in objects_of(dataset).items()}


def names_by_split(source):
    return {split: [sample.name for sample in dataset.samples] for split, dataset in open_data(source).splits.items()}


def revisions(source):
    """The rules under which `source` reads otherwise than in runs of format 1."""
    report = Report()
    for listing in catalogue_of(source, report).splits.values():
        for entry in listing():
            entry.read()
    return report.revisions
