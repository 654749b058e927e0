"""Darknet's `obj.data`: `key = value` lines that give the paths of the class names and of each split's list."""

import contextlib
from collections.abc import Mapping

from yolojax.base import files
from yolojax.base.errors import BadFile
from yolojax.data.formats import yolo
from yolojax.data.formats.catalogue import Catalogue
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.split_names import canonical
from yolojax.data.formats.split_paths import SplitPaths
from yolojax.data.problems import PREFIXED_SPLITS


def find(folder: Folder) -> "DataFile | None":
    """The folder's one such file."""
    paths = [path for path in folder.having(".data") if b"names" in folder.contents.head(path)]
    with contextlib.suppress(BadFile):
        return DataFile(folder, paths[0]) if len(paths) == 1 else None
    return None


class DataFile:
    def __init__(self, folder: Folder, path: str) -> None:
        self.folder, self.path = folder, path
        pairs = (line.partition("=") for _, line in folder.contents.lines(path) if line[0] not in "#;")
        self.values = {canonical(key.strip().lower()): value.strip().strip("\"'") for key, _, value in pairs}
        lists = {split: [written] for split in ("train", "val", "test") if (written := self.values.get(split))}
        if "train" in lists and lists.get("val") == lists["train"]:  # Darknet wants the key, so people repeat it
            del lists["val"]
        self.paths = SplitPaths(folder, path, lists, from_above=True)  # Darknet runs above `data`

    def catalogue(self) -> Catalogue:
        names = self.names()
        if not self.paths.written:
            raise BadFile(self.path, "names no list of images; it needs a line such as 'train = train.txt'")
        return self.paths.catalogue(names, optional=("test",))

    def names(self) -> dict[int, str]:
        if not (written := self.values.get("names")):
            raise BadFile(self.path, "names no list of classes; it needs a line such as 'names = obj.names'")
        if not (path := self.paths.locate(written)):
            raise BadFile(self.path, f"gives '{written}' as its list of classes, which is not there")
        names = yolo.listed_names(self.folder, [path])
        if self.values.get("classes", str(len(names))) != str(len(names)):
            raise BadFile(self.path, f"'classes' does not match the {len(names)} names in {files.name(path)}")
        return names

    def folder_names(self) -> dict[int, str]:
        """Where the source is the folder: its own lists of classes, unless it has none or they disagree."""
        if lists := yolo.class_lists(self.folder):
            with contextlib.suppress(BadFile):
                return yolo.listed_names(self.folder, lists)
        return self.names()

    def folder_lists(self, by_name: Mapping[str, str]) -> dict[str, str]:
        """Where the source is the folder: this file adds the lists whose names do not give their splits."""
        located = {self.paths.locate(written, split): split for split, (written,) in self.paths.written.items()}
        added = {path: split for path, split in located.items() if path and path not in by_name}
        if added:
            was_divided = by_name or any(map(self.folder.split_of, self.folder.images))
            self.folder.report.revise("lists that obj.data names" if was_divided else PREFIXED_SPLITS)
        return {path: split for path, split in by_name.items() if split not in added.values()} | added
