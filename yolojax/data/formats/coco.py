"""COCO JSON: a file a split."""

import contextlib
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data.dataset import Sample
from yolojax.data.formats import indexes
from yolojax.data.formats.annotation import Annotation, sample_of, stated_size, unchecked_sample
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, distinct, split_mentioned
from yolojax.data.formats.folder import Folder, grouped
from yolojax.data.formats.rows import Corners, Object, Outline, bounds, flag, number_of, numbers
from yolojax.data.images import ImageFile
from yolojax.data.problems import Report

Json = dict[str, Any]

MARK = re.compile(rb'"images"\s*:\s*\[')

_OTHER_TASKS = re.compile("captions_|person_keypoints_|image_info_|panoptic_|stuff_")


def by_name(paths: Sequence[str]) -> tuple[list[str], list[str]]:
    """The JSON files that are COCO's instances by their names, and those that may be label files by their contents.

    COCO itself ships captions and key points beside its instances.
    """
    known = [path for path in paths if re.fullmatch(r"instances_.*|.*\.coco", files.stem(path))]
    others = [path for path in paths if path not in known and (not known or split_mentioned(files.stem(path)))]
    return known, [path for path in others if not _OTHER_TASKS.match(files.name(path))]


def catalogue(folder: Folder, paths: Sequence[str], labels_only: bool = False) -> Catalogue:
    """Classes are united by name over all files, since tools number each export afresh."""
    documents = {path: _Document(folder, path) for path in paths}
    names = _class_names(list(documents.values()), folder.report)
    ids: dict[str, int] = {}
    for own in names.values():
        for id_, name in own.items():
            ids.setdefault(name, id_ if id_ not in ids.values() else max(ids.values()) + 1)
    ids = dict(sorted(ids.items(), key=lambda item: item[1]))
    positions = {name: label for label, name in enumerate(ids)}

    def entries(split: str, members: list[str]) -> list[Entry]:
        _refuse_rivals(members)
        readers = {
            path: _Reader(folder, documents[path], {str(i): positions[n] for i, n in names[path].items()}, labels_only)
            for path in members
        }
        matches = [match for reader in readers.values() for match in reader.matches(split, len(members) > 1)]
        matches = indexes.latest(folder, matches)
        example = None if labels_only else indexes.unmatched_example(folder, split, matches)
        return [readers[match.annotation.file].entry(match, example) for match in matches]

    by_split = grouped(paths, lambda path: indexes.split_of_file(folder, path))
    splits = {split: functools.partial(entries, split, members) for split, members in by_split.items()}
    own_ids = {split: _own_ids(ids, names[path], documents[path]) for split, (*_, path) in by_split.items()}
    if UNSPLIT in own_ids:
        own_ids.setdefault("train", own_ids[UNSPLIT])  # which it then stands for
    differing = {split: own for split, own in own_ids.items() if own != tuple(ids.values())}
    return Catalogue(tuple(ids), tuple(ids.values()), splits, split_category_ids=differing)


def _own_ids(ids: dict[str, int], names: dict[int, str], document: "_Document") -> tuple[int, ...]:
    """What one file calls each class. A class that it lacks gets an id that it does not use."""
    own = {name: id_ for id_, name in names.items()}
    fresh = itertools.count(max([*ids.values(), *document.categories], default=0) + 1)
    return tuple(
        own[name] if name in own else next(fresh) if id_ in document.categories else id_ for name, id_ in ids.items()
    )


class _Document:
    """One JSON file, parsed only if its images are wanted."""

    def __init__(self, folder: Folder, path: str) -> None:
        self.contents, self.path = folder.contents, path

    @functools.cached_property
    def content(self) -> Json:
        content = self.contents.json(self.path, files.MAX_INDEX_BYTES, _without_mask)
        if not isinstance(content, dict) or not {"images", "categories"} <= content.keys():
            raise BadFile(self.path, "is not a COCO data set, which has 'images', 'annotations' and 'categories'")
        return content

    def records(self, key: str) -> list[Json]:
        records = self.content.get(key) or []
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise BadFile(self.path, f"'{key}' is not a list of objects")
        return records

    @functools.cached_property
    def categories(self) -> dict[int, Json]:
        records = self._skimmed_categories() or self.records("categories")
        try:
            named = [record for record in records if record["name"] not in (None, "")]
            categories = {int(record["id"]): record | {"name": str(record["name"])} for record in named}
        except KeyError, TypeError, ValueError, OverflowError:
            categories = {}
        if len(categories) < len(records):
            raise BadFile(self.path, "every category needs a 'name', and a whole number of its own as 'id'")
        return categories

    def _skimmed_categories(self) -> list[Json] | None:
        """Parses that list alone, so that opening COCO's validation split does not cost its 450 MB of training."""
        text = self.contents.text(self.path, files.MAX_INDEX_BYTES)
        if text.count('"categories"') == 1 and (key := re.search(r'"categories"\s*:\s*(?=\[)', text)):
            with contextlib.suppress(ValueError, RecursionError):  # parsing the whole file will name the fault
                return json.JSONDecoder().raw_decode(text, key.end())[0]
        return None

    def parents(self) -> set[int]:
        """Categories that another one names as its supercategory."""
        groups = {id_: str(category.get("supercategory")) for id_, category in self.categories.items()}
        named = set(groups.values())
        return {id_ for id_, category in self.categories.items() if category["name"] in named - {groups[id_]}}

    @functools.cached_property
    def used(self) -> set[str]:
        return {_key(annotation.get("category_id")) for annotation in self.records("annotations")}


class _Reader:
    """The images of one file. Their annotations are parsed only when they are read."""

    def __init__(self, folder: Folder, document: _Document, labels: dict[str, int], labels_only: bool) -> None:
        self.folder, self.path, self.labels, self.labels_only = folder, document.path, labels, labels_only
        self.images = document.records("images")
        self.uses = Counter(_key(image.get("id")) for image in self.images)
        self.annotations = grouped(document.records("annotations"), lambda record: _key(record.get("image_id")))
        for key in self.annotations.keys() - self.uses.keys():
            folder.report.reject(BadFile(self.path, f"annotations refer to image id {key}, which 'images' lacks"))

    def matches(self, split: str, has_rivals: bool) -> Iterator[indexes.Match]:
        home, needs_images = files.parent(self.path), has_rivals or not self.labels_only
        for image in self.images:
            name = str(image.get("file_name") or image.get("coco_url") or _key(image.get("id"))).replace("\\", "/")
            size = stated_size(image.get("height"), image.get("width"))
            annotation = Annotation(self.path, [], name, size, id=image.get("id"))
            yield indexes.Match(annotation, self.folder.find(name, home, split) if needs_images else None)

    def entry(self, match: indexes.Match, example: str | None) -> Entry:
        annotation, path = match
        name, key = annotation.image, _key(annotation.id)
        if annotation.id is None or self.uses[key] > 1:
            return broken(name, BadFile(self.path, f"image {name} needs an 'id' of its own, and has {key}"))
        if self.labels_only:
            return Entry(name, name, functools.partial(self._as_written, annotation))
        if path is None:
            return indexes.missing(self.folder, annotation, example)
        return Entry(name, path, functools.partial(self._sample, annotation, path))

    def _sample(self, annotation: Annotation, path: str) -> Sample:
        annotation = annotation._replace(rows=self._objects(annotation), id=_id(annotation.id))
        return sample_of(annotation, annotation.image, ImageFile(path), None, self.folder.report)

    def _as_written(self, annotation: Annotation) -> Sample:
        name, found = annotation.image, self._objects(annotation)
        written = name if files.may_follow(name, self.folder.root) else files.name(name)
        picture = ImageFile(files.join(self.folder.root, written))
        return unchecked_sample(name, _id(annotation.id), picture, annotation.size, found, np.float64)

    def _objects(self, image: Annotation) -> list[Object]:
        records = self.annotations.get(_key(image.id), [])
        found: list[Object] = []
        try:
            found.extend(map(self._object, records))
        except ValueError as error:
            raise BadFile(self.path, f"annotation {records[len(found)].get('id')} of {image.image}: {error}") from None
        return found

    def _object(self, annotation: Json) -> Object:
        category, area = _key(annotation.get("category_id")), annotation.get("area")
        if category not in self.labels:
            raise ValueError(f"category id {category} is not in 'categories'")
        box, outlines = _shape(annotation)
        difficult, crowd = flag(annotation.get("difficult")), flag(annotation.get("iscrowd"))
        area = None if area in (None, "") else number_of(area)
        return Object(box, self.labels[category], difficult, crowd, area, None, outlines)


def _class_names(documents: Sequence[_Document], report: Report) -> dict[str, dict[int, str]]:
    """For each file, its classes by id. A parent category that no file uses, as Roboflow adds one, is no class."""
    parents = {document.path: document.parents() for document in documents}
    used = {
        document.categories[id_]["name"]
        for document in documents
        for id_ in parents[document.path]
        if str(id_) in document.used
    }
    names = {}
    for document in documents:
        own = {id_: category["name"] for id_, category in document.categories.items()}
        for id_ in parents[document.path]:
            if own[id_] not in used:
                report.note(f"category '{own.pop(id_)}' only groups others, so it is not a class")
        names[document.path] = distinct(own)
    return names


def _refuse_rivals(paths: Sequence[str]) -> None:
    """Two files for one split in one folder are more likely two versions than two halves."""
    for rivals in grouped(paths, files.parent).values():
        if len(rivals) > 1:
            raise UserError(f"{rivals[0]} and {files.name(rivals[1])} are both for one split; name the file to use")


def _shape(annotation: Json) -> tuple[Corners, tuple[Outline, ...]]:
    match annotation.get("bbox") or None, annotation.get("segmentation"):
        case [_, _, _, _] as bbox, _:
            x, y, width, height = numbers(bbox)
            return (x, y, x + width, y + height), ()
        case None, [[_, _, _, _, *_], *_] as polygons if all(isinstance(points, list) for points in polygons):
            outlines = tuple(tuple(numbers(points)) for points in polygons)
            return bounds([value for outline in outlines for value in outline]), outlines
    raise ValueError("'bbox' must be [x, y, width, height]")


def _without_mask(record: Json) -> Json:
    """Masks are most of a file's bulk."""
    if record.get("bbox"):
        record.pop("segmentation", None)
    return record


def _id(value: object) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int) else str(value)


def _key(value: object) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(_id(value))
