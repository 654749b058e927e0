"""Which reader a source needs, told from its name and layout."""

import functools
from typing import NoReturn

from yolojax.data import files
from yolojax.data.formats import class_folders, coco, tfds, voc, yolo, yolo_yaml
from yolojax.data.formats.catalogue import Catalogue, Entry
from yolojax.data.formats.folder import LABEL_FOLDERS, Folder
from yolojax.data.problems import Report
from yolojax.errors import UserError

_KINDS = "a folder, a data.yaml, a COCO JSON file, tfds:NAME, shapes or shapes-dense"


def catalogue_of(source: str, report: Report, labels_only: bool = False) -> Catalogue:
    """With `labels_only`, a format that can do without its images does."""
    if source in ("shapes", "shapes-dense"):
        return _shapes(dense=source == "shapes-dense")
    if source.startswith("tfds:"):
        return tfds.catalogue(source.removeprefix("tfds:"), report)
    if files.is_remote(source) and not source.startswith("gs://"):
        raise UserError(f"{source}: data must be on a disk, or at a gs:// path")
    if not source or not files.exists(path := files.absolute(source)):
        raise UserError(f"{source}: no such file or folder; data is {_KINDS}")
    if files.is_folder(path):
        return _of_folder(Folder(path), report, labels_only)
    home = files.parent(path)
    if files.suffix(path) in (".yaml", ".yml"):
        return yolo.catalogue_of_yaml(path, Folder(home), report)
    if files.suffix(path) == ".json":
        root = files.parent(home) if files.name(home).lower() in LABEL_FOLDERS else home
        return coco.catalogue(Folder(root), [path], report, labels_only)
    advice = "unpack it first" if files.suffix(path) in (".zip", ".tar", ".gz", ".tgz") else f"data is {_KINDS}"
    raise UserError(f"{source} is not a data set; {advice}")


def _of_folder(folder: Folder, report: Report, labels_only: bool) -> Catalogue:
    readers = {}
    if yaml_file := yolo_yaml.find(folder):
        readers["data.yaml"] = lambda: yolo.catalogue_of_yaml(yaml_file, folder, report)
    if json_files := coco.label_files(folder):
        readers["COCO JSON"] = lambda: coco.catalogue(folder, json_files, report, labels_only)
    if any(map(voc.is_annotation, folder.having(".xml"))):
        readers["Pascal VOC XML"] = lambda: voc.catalogue(folder, report)
    if not yaml_file and yolo.class_lists(folder) and (not readers or _has_text_labels(folder)):
        readers["YOLO text"] = lambda: yolo.catalogue(folder, report)
    if len(readers) > 1:
        report.note(f"{folder.root} has labels as {' and as '.join(readers)}; only the first kind is read")
    if readers.keys() <= {"YOLO text"} and not _has_text_labels(folder):
        return class_folders.catalogue(folder) or _refuse(folder)
    return next(iter(readers.values()))() if readers else _refuse(folder)


def _has_text_labels(folder: Folder) -> bool:
    stems = set(map(files.stem, folder.having(".txt")))
    return any(files.stem(image) in stems or files.name(image) in stems for image in folder.images)


def _refuse(folder: Folder) -> NoReturn:
    if not folder.images:
        raise UserError(f"{folder.root} holds no images")
    if _has_text_labels(folder):
        raise UserError(f"{folder.root} has YOLO labels but no class names; add a classes.txt with one name a line")
    raise UserError(
        f"{folder.root} has images but no labels, or only empty files; labels are Pascal VOC XML, "
        "COCO JSON, YOLO text, or class folders such as train/cat and train/dog"
    )


def _shapes(dense: bool) -> Catalogue:
    from yolojax.data.shapes import scenes

    drawn = functools.cache(lambda split: scenes(split, dense))

    def entries(split: str) -> list[Entry]:
        samples = drawn(split).samples
        read = samples.__getitem__
        return [Entry(s.name, f"shapes:{dense}:{split}#{i}", functools.partial(read, i)) for i, s in enumerate(samples)]

    splits = {split: functools.partial(entries, split) for split in ("train", "val", "test")}
    return Catalogue(drawn("val").classes, drawn("val").category_ids, splits)
