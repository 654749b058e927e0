"""CVAT, CSV, CreateML and Label Studio: one label file for many images."""

import csv
import io
import json

import pytest

from tests.data.exports import BOX, JPEG, all_of, names_by_split, objects_of, refusal, val_of, write
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.xml_labels import cvat_index
from yolojax.data.problems import Report
from yolojax.data.sources import open_data

CAT = [("cat", BOX)]
CVAT_BOX = '<box label="cat" xtl="20" ytl="10" xbr="60" ybr="30"/>'
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"


def one(root, name, content):
    return write(root, {"val/a.jpg": JPEG, f"val/{name}": content})


def cvat_xml(shapes, labels=""):
    image = f'<image id="0" name="a.jpg" width="80" height="40">{shapes}</image>'
    return f"<annotations><meta><job><labels>{labels}</labels></job></meta>{image}</annotations>"


def table(*stems):
    return HEADER + "".join(f"{stem}.jpg,80,40,cat,20,10,60,30\n" for stem in stems)


@pytest.mark.parametrize(
    "shapes",
    [
        '<box label="cat" xtl="30" ytl="0" xbr="50" ybr="40" rotation="90.00"/>',
        '<polygon label="cat" points="20.00,30.00;40.00,10.00;60.00,20.00"/>',
        '<ellipse label="cat" cx="40" cy="20" rx="10" ry="20" rotation="270"/>',
        '<mask label="cat" rle="0, 800" left="20" top="10" width="40" height="20"/>',
        CVAT_BOX + '<tag label="day"/><polyline label="lane" points="0,0;5,5"/><points label="eye" points="1,1"/>',
    ],
)
def test_cvat_shapes(tmp_path, shapes):
    dataset = val_of(one(tmp_path, "annotations.xml", cvat_xml(shapes)))
    assert dataset.classes == ("cat",) and objects_of(dataset) == {"a.jpg": CAT}


def test_a_turned_box_keeps_its_corners_clockwise(tmp_path):
    source = one(tmp_path, "annotations.xml", cvat_xml(CVAT_BOX.replace("/>", ' rotation="30"/>')))
    (row,) = cvat_index(Folder(source, Report()), f"{source}/val/annotations.xml").annotations[0].rows
    assert row.outlines[0] == pytest.approx([27.68, 1.34, 62.32, 21.34, 52.32, 38.66, 17.68, 18.66], abs=0.01)


def test_cvat_keeps_its_order_of_classes(tmp_path):
    kinds = {"zebra": "any", "day": "tag", "cat": "rectangle"}
    labels = "".join(f"<label><name>{name}</name><type>{kind}</type></label>" for name, kind in kinds.items())
    assert val_of(one(tmp_path, "annotations.xml", cvat_xml(CVAT_BOX, labels))).classes == ("zebra", "cat")


def test_cvat_subsets_may_share_names(tmp_path):
    images = "".join(f'<image name="frame_0" subset="{s}">{CVAT_BOX}</image>' for s in ("Train", "Validation"))
    contents = {f"images/{subset}/frame_0.PNG": JPEG for subset in ("Train", "Validation")}
    source = write(tmp_path, contents | {"annotations.xml": f"<annotations>{images}</annotations>"})
    assert names_by_split(source) == {"train": ["images/Train/frame_0.PNG"], "val": ["images/Validation/frame_0.PNG"]}


@pytest.mark.parametrize(
    "text",
    [
        "YMax;XMax;YMin;XMin;Class;File Name\n30,0;60;10;20,00;cat;a.jpg\n;;;;;\n",
        'sep=,\nExported today\n\n"image" , "label", x1, y1, x2, y2, note\n"a.jpg", " cat", 20, 10, 6e1, 30, "a, b"\n',
        table("a").replace(",", "\t").replace("\n", "\r"),
        table("C:\\photos\\a") + HEADER,
    ],
    ids=["european", "titled", "tabs", "joined"],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    assert objects_of(val_of(one(tmp_path, "boxes.CSV", text))) == {"a.jpg": CAT}


def test_the_tensorflow_tutorials_layout(tmp_path):
    tables = {"data/train_labels.csv": table(*"ab"), "data/test_labels.csv": table("c"), "data/all.csv": table(*"abc")}
    source = write(tmp_path, tables | {f"images/{stem}.jpg": JPEG for stem in "abc"})
    assert names_by_split(source) == {"train": ["images/a.jpg", "images/b.jpg"], "test": ["images/c.jpg"]}
    assert open_data(source).notes == []
    assert all_of(f"{source}/data/train_labels.csv") == {"a.jpg": CAT, "b.jpg": CAT}


def test_one_table_takes_its_splits_from_the_images_folders(tmp_path):
    contents = {"train/a.jpg": JPEG, "train/c.jpg": JPEG, "val/b.jpg": JPEG, "boxes.csv": table(*"ab") + "c.jpg,,,,,,,"}
    assert names_by_split(write(tmp_path, contents)) == {"train": ["train/a.jpg", "train/c.jpg"], "val": ["val/b.jpg"]}


def test_part_of_open_images(tmp_path):
    rows = "".join(
        f"{image},xclick,{code},1,0.25,0.75,0.25,0.75,{group}\n"
        for image, code, group in [("a", "/m/1", 1), ("a", "/m/2", -1), ("absent", "/m/3", 0)]
    )
    contents = {
        "validation/data/a.jpg": JPEG,
        "validation-annotations-bbox.csv": OPEN_IMAGES + rows,
        "oidv6-train-annotations-bbox.csv": OPEN_IMAGES + "other,xclick,/m/3,1,0,1,0,1,0\n",
        "oidv7-class-descriptions-boxable.csv": 'LabelName,DisplayName\n/m/1,"Cat, wild"\n/m/2,Dog\n/m/3,Fox\n',
    }
    data = open_data(write(tmp_path, contents))
    assert objects_of(data.splits["val"]) == {"a.jpg": [("Cat, wild", BOX), ("Dog", BOX)]}
    assert data.splits["val"].classes == ("Cat, wild", "Dog")
    assert data.splits["val"].samples[0].crowd.tolist() == [True, False]
    assert "not there, left out: 2" in data.notes[0]


def test_classes_that_look_like_slips_are_pointed_out(tmp_path):
    source = one(tmp_path, "boxes.csv", table("a") + "a.jpg,80,40,Cat,1,1,9,9")
    assert "'Cat' and 'cat' differ only in case" in open_data(source).notes[0]


def test_createml_with_apples_keys_and_a_file_an_image(tmp_path):
    box = {"label": "cat", "coordinates": {"y": 20, "x": 40, "height": 20, "width": 40}}
    stems = ["test_1", "train_2"]
    contents = {f"{stem}.json": [{"imagefilename": f"{stem}.jpg", "annotation": [box]}] for stem in stems}
    source = write(tmp_path, contents | {f"{stem}.jpg": JPEG for stem in stems})
    assert all_of(source) == {"test_1.jpg": CAT, "train_2.jpg": CAT}
    assert names_by_split(source).keys() == {"train", "val"}


RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0, "rectanglelabels": ["cat"]}
SIZE = {"original_width": 80, "original_height": 40}


def annotated(*values, **more):
    return {"result": [{"id": "r", "value": value} | SIZE for value in values]} | more


def task(*annotations, image="/data/upload/3/0a1b2c3d-a.jpg"):
    return {"data": {"photo": image}, "annotations": list(annotations), "predictions": []}


def as_csv(record):
    text = io.StringIO()
    csv.writer(text).writerows([record, [json.dumps(v) if isinstance(v, list) else v for v in record.values()]])
    return text.getvalue()


FLAT = {"annotation_id": 1, "image": "/data/upload/3/0a1b2c3d-a.jpg", "label": [RECTANGLE | SIZE], "lead_time": 2.5}


@pytest.mark.parametrize(
    "document",
    [
        [task(annotated(RECTANGLE | {"x": 75, "width": 25, "height": 100, "rotation": 90}))],
        [task(annotated({"points": [[25, 75], [50, 25], [75, 50]], "polygonlabels": ["cat"]}))],
        [task(annotated({"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["cat"]}))],
        [task(annotated(RECTANGLE | {"rectanglelabels": []}, {"labels": ["cat"]}))],
        [task(annotated(RECTANGLE), image="/data/local-files/?d=pets%2Fa.jpg")],
        [task(annotated(RECTANGLE), image="s3://pets/a.jpg"), task(image="s3://pets/not yet labelled.jpg")],
        [task(annotated(), annotated(RECTANGLE), annotated(was_cancelled=True))],
        [task(annotated(RECTANGLE, ground_truth=True), annotated())],
        [FLAT],
        as_csv(FLAT),
    ],
    ids=["turned", "polygon", "ellipse", "label-apart", "local", "bucket", "newest", "truth", "json-min", "csv"],
)
def test_label_studio_tasks(tmp_path, document):
    name = "project.csv" if isinstance(document, str) else "project.json"
    assert objects_of(val_of(one(tmp_path, name, document))) == {"a.jpg": CAT}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.xml", cvat_xml('<box label="cat" xtl="1"/>'), "image a.jpg, shape 1: has no 'ytl'"),
        ("b.xml", cvat_xml('<polygon label="cat" points="1,2;3"/>'), "pairs of x and y"),
        ("b.xml", '<annotations><track id="0"/></annotations>', "export the task as 'CVAT for images'"),
        ("b.xml", '<!DOCTYPE a [<!ENTITY e "cat">]>' + cvat_xml(""), "entities"),
        ("b.csv", table("a") + "\na.jpg,80,40,cat,1,n/a,3,4", "line 4: 'n/a' is not a number"),
        ("b.csv", table("a") + "a.jpg,80,40,,1,2,3,4", "line 3: has no class name"),
        ("b.csv", table("a") + 'a.jpg,80,40,cat,1,2,"1,234",4', "decimals or thousands"),
        ("b.csv", table("a").replace("ymax", "bottom"), "line 1: its header has no column 'ymax'"),
        ("b.csv", table("a").encode("utf-16"), "not UTF-8"),
        ("b.csv", table("a", "x/a"), "lists both a.jpg and x/a.jpg"),
        ("b.csv", table("a", "b"), "line 3: image b.jpg is not in"),
        ("b.csv", HEADER, "lists no labelled images"),
        ("b.json", [{"image": "a.jpg", "annotations": [{"coordinates": {"x": 1}}]}], "annotation 1: has no 'y'"),
        ("b.json", [{"annotations": []}], "item 1 is not CreateML's"),
        ("b.json", [task(annotated(RECTANGLE), image=None)], "task 1: names no image file"),
        ("b.json", [task(annotated(RECTANGLE | {"x": None}))], "region 1: None is not a number"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_wrong_files_are_named(tmp_path, name, content, message):
    error = refusal(one(tmp_path, name, content))
    assert name in error and message in error
