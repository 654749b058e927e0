"""Which reader a source needs, told from its name, its layout and a look into its files."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from yolojax.base import files
from yolojax.base.errors import UserError
from yolojax.data import shapes
from yolojax.data.formats import coco, createml, csv_labels, indexes, label_studio, labelme, tfds
from yolojax.data.formats.catalogue import Catalogue, is_bare_split, split_named
from yolojax.data.formats.class_folders import of_class_folders
from yolojax.data.formats.folder import IMAGE_FOLDERS, LABEL_FOLDERS, Folder, grouped
from yolojax.data.formats.manifests import ObjData, find_data_yaml, find_obj_data, of_data_yaml
from yolojax.data.formats.text_labels import YOLO, TextLabels, class_lists, image_lists, listed_names
from yolojax.data.formats.xml_labels import CVAT_MARK, VOC_MARK, cvat_index, voc_catalogue
from yolojax.data.problems import Report

LABEL_FILE_SUFFIXES = (".json", ".xml", *csv_labels.SUFFIXES)  # of one that is a source by itself

_KINDS = "a folder, a data.yaml, an obj.data, a JSON, XML or CSV file of labels, tfds:NAME, shapes or shapes-dense"
_COCO, _VOC, _LABELME, _CVAT = "COCO JSON", "Pascal VOC XML", "labelme JSON", "CVAT XML"
_CSV, _CREATEML, _LABEL_STUDIO = "CSV", "CreateML JSON", "Label Studio's tasks"
_INDEXES = {_CVAT: cvat_index, _CSV: csv_labels.index, _CREATEML: createml.index, _LABEL_STUDIO: label_studio.index}
_JSON_MARKS = {_COCO: coco.MARK, _LABELME: labelme.MARK, _LABEL_STUDIO: label_studio.MARK, _CREATEML: createml.MARK}
_SAMPLE = 20  # files named after images, which then stand for all such files


def catalogue_of(source: str, report: Report, labels_only: bool = False) -> Catalogue:
    """With `labels_only`, a format that can do without its images does."""
    if source in ("shapes", "shapes-dense"):
        return shapes.catalogue(dense=source == "shapes-dense")
    if source.startswith("tfds:"):
        return tfds.catalogue(source.removeprefix("tfds:"), report)
    if files.is_remote(source) and not source.startswith("gs://"):
        raise UserError(f"{source}: data must be on a disk, or at a gs:// path")
    if not source or not files.exists(path := files.absolute(source)):
        raise UserError(f"{source}: no such file or folder; data is {_KINDS}")
    if files.is_folder(path):
        return _of_folder(Folder(path, report), labels_only)
    home = Folder(files.parent(path), report)
    if (suffix := files.suffix(path)) in (".yaml", ".yml"):
        return of_data_yaml(home, path)
    if suffix == ".data":
        return ObjData(home, path).catalogue()
    if suffix in LABEL_FILE_SUFFIXES:
        return _of_label_file(home, path, labels_only)
    advice = "unpack it first" if suffix in (".zip", ".tar", ".gz", ".tgz") else f"data is {_KINDS}"
    raise UserError(f"{source} is not a data set; {advice}")


def _of_label_file(folder: Folder, path: str, labels_only: bool) -> Catalogue:
    kind = _format_of(folder, path) or {".json": _COCO, ".xml": _CVAT}.get(files.suffix(path), _CSV)
    if kind in (_VOC, _LABELME):
        raise UserError(f"{path} is {kind}, which labels one image; give the folder of the whole set")
    above = files.parent(folder.root)
    if files.name(folder.root).lower() in LABEL_FOLDERS or (kind != _COCO and not folder.images and _has_images(above)):
        folder = folder.other(above)
    if kind == _COCO:
        return coco.catalogue(folder, [path], labels_only)
    alone = folder.having(files.suffix(path)) == [path]
    return indexes.catalogue(folder, [path], _INDEXES[kind], all_files=alone)


def _has_images(folder: str) -> bool:
    names = map(files.name, files.children(folder)) if folder not in ("", "gs:/") else ()
    return any(name.lower() in IMAGE_FOLDERS or split_named(name) for name in names)


def _of_folder(folder: Folder, labels_only: bool) -> Catalogue:
    found = _label_files(folder)
    readers: dict[str, Callable[[], Catalogue]] = {}
    if yaml_file := find_data_yaml(folder):
        readers["data.yaml"] = lambda: of_data_yaml(folder, yaml_file)
    if _COCO in found:
        readers[_COCO] = lambda: coco.catalogue(folder, found[_COCO], labels_only)
    if _VOC in found:
        readers[_VOC] = lambda: voc_catalogue(folder)
    has_text = not yaml_file and any(folder.namesakes.of(files.stem(path)) for path in folder.having(".txt"))
    text_readers = _text_readers(folder) if has_text else {}
    if YOLO in text_readers:
        readers[YOLO] = text_readers[YOLO]
    if not readers and not has_text and found and of_class_folders(folder):
        folder.report.revise("boxes in folders by class")
    if _LABELME in found:
        readers[_LABELME] = lambda: labelme.catalogue(folder, found[_LABELME])
    for kind, parse in _INDEXES.items():
        if kind in found:
            readers[kind] = functools.partial(indexes.catalogue, folder, found[kind], parse)
    readers |= text_readers
    if len(readers) > 1:
        folder.report.note(f"{folder.root} has labels as {' and as '.join(readers)}; only the first kind is read")
    if not readers and not has_text:
        if classified := of_class_folders(folder):
            return classified
        readers = _text_readers(folder, any_rows=False) if folder.images else {}  # to show why none matches
    return next(iter(readers.values()))() if readers else _refuse(folder, has_text)


def _text_readers(folder: Folder, any_rows: bool = True) -> dict[str, Callable[[], Catalogue]]:
    """YOLO text needs a list of classes. With one, and `any_rows`, rows in no dialect are its faults."""
    labels, data_file = TextLabels(folder), find_obj_data(folder)

    def read(dialect: str) -> Catalogue:
        lists = image_lists(folder)
        if dialect != YOLO:
            return labels.catalogue({}, dialect, lists=lists)
        if data_file:
            return labels.catalogue(data_file.folder_names(), YOLO, lists=data_file.folder_lists(lists))
        return labels.catalogue(listed_names(folder, class_lists(folder)), YOLO, lists=lists)

    dialects = labels.dialects or ([YOLO] if any_rows else [])
    named = data_file or class_lists(folder)
    return {dialect: functools.partial(read, dialect) for dialect in dialects if dialect != YOLO or named}


def _label_files(folder: Folder) -> dict[str, list[str]]:
    """The JSON, XML and CSV files by their format."""
    known, json_files = coco.by_name(folder.having(".json"))
    formats: dict[str, str | None] = dict.fromkeys(known, _COCO)
    for paths in (json_files, folder.having(".xml"), folder.having(*csv_labels.SUFFIXES)):
        formats |= _formats_of(folder, paths)
    return {kind: paths for kind, paths in grouped(formats, formats.get).items() if kind}


def _formats_of(folder: Folder, paths: Sequence[str]) -> dict[str, str | None]:
    """Of the files that are named after images, a sample is looked into."""
    look = functools.partial(_format_of, folder)
    stems = set(map(files.stem, folder.images)) if len(paths) > 1 else set()
    alike = [path for path in paths if (stem := files.stem(path)) in stems and not is_bare_split(stem)]
    formats = folder.read_all(look, sorted({*paths} - {*alike[_SAMPLE:]}))
    common = Counter(filter(None, map(formats.get, alike))).most_common(1)
    if not common or common[0][0] == _COCO:
        formats |= folder.read_all(look, alike[_SAMPLE:])
    else:
        formats |= {path: formats.get(path) or common[0][0] for path in alike}
    return {path: formats[path] for path in paths}


def _format_of(folder: Folder, path: str) -> str | None:
    """By marks in the text, so that a damaged file is still known for what it is."""
    contents = folder.contents
    if files.suffix(path) == ".xml":
        head = contents.head(path)
        return _VOC if VOC_MARK.search(head) else _CVAT if CVAT_MARK.search(head) else None
    if files.suffix(path) != ".json":
        is_tasks = label_studio.CSV_MARK.match(contents.head(path))
        return _LABEL_STUDIO if is_tasks else _CSV if csv_labels.is_table(contents.first_lines(path)) else None
    if folder.images:
        return _marked(contents.whole(path, files.MAX_INDEX_BYTES))
    # Then labelme's files hold the images: their heads are enough, and together they may not fit in memory.
    if (kind := _marked(contents.head(path))) != _LABELME:
        kind = _marked(contents.whole(path, files.MAX_INDEX_BYTES))
    if kind == _LABELME:
        contents.forget(path)
    return kind


def _marked(content: bytes) -> str | None:
    return next((kind for kind, mark in _JSON_MARKS.items() if mark.search(content)), None)


def _refuse(folder: Folder, has_text_labels: bool) -> NoReturn:
    if not folder.images:
        raise UserError(f"{folder.root} holds no images")
    if has_text_labels:
        raise UserError(f"{folder.root} has YOLO labels but no class names; add a classes.txt with one name a line")
    raise UserError(
        f"{folder.root} has images but no labels, or only empty files; labels are YOLO, KITTI, VisDrone or DOTA text, "
        "COCO, labelme, CreateML or Label Studio JSON, Pascal VOC or CVAT XML, CSV with a header such as "
        "filename,class,xmin,ymin,xmax,ymax, or class folders such as train/cat and train/dog"
    )
