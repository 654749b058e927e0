"""`data.yaml`: the classes of a YOLO data set, and where its splits are."""

import re

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data.formats.catalogue import Catalogue
from yolojax.data.formats.folder import Folder
from yolojax.data.formats.split_names import canonical
from yolojax.data.formats.split_paths import SplitPaths
from yolojax.data.formats.text_labels import YOLO, TextLabels, image_lists

_NOTHING = ("", "~", "null", "None")
_MAX_CLASSES = 100_000


def find(folder: Folder) -> str | None:
    """The folder's `data.yaml`, or else its one YAML file that lists classes."""
    paths = folder.having(".yaml", ".yml")
    found = [path for path in paths if files.stem(path).lower() == "data"]
    found = found or [path for path in paths if re.search(rb"(?m)^\W*names\W*:", folder.contents.whole(path))]
    found = [path for path in found if files.parent(path) == folder.root] or found
    if len(found) > 1:
        raise UserError(f"{folder.root} holds both {' and '.join(map(folder.name_of, found[:2]))}; name the one to use")
    return found[0] if found else None


class DataYaml:
    def __init__(self, folder: Folder, path: str) -> None:
        self.folder, self.path = folder, path
        self.values = {key: value for key, value in folder.contents.yaml(path).items() if value not in _NOTHING}

    def names(self) -> dict[int, str]:
        names, count = self.values.get("names"), self.values.get("nc")
        if names is None and isinstance(count, str) and count.isdecimal() and int(count) <= _MAX_CLASSES:
            names = [str(id_) for id_ in range(int(count))]
        if isinstance(names, list):
            names = {str(id_): name for id_, name in enumerate(names)}
        if (
            not names
            or not isinstance(names, dict)
            or not all(id_.isdecimal() and isinstance(name, str) and name for id_, name in names.items())
        ):
            raise BadFile(self.path, "'names' must be a list of class names, or a map from class ids to names")
        if count is not None and count != str(len(names)):
            raise BadFile(self.path, f"'nc' does not match the {len(names)} classes in 'names'")
        return {int(id_): name for id_, name in names.items()}

    def splits(self) -> dict[str, list[str]]:
        """The folders, lists and images of each split, as written."""
        splits: dict[str, list[str]] = {}
        for key, value in self.values.items():
            if (split := canonical(key)) in ("train", "val", "test"):
                written = value if isinstance(value, list) else [value]
                if not all(isinstance(path, str) for path in written):
                    raise BadFile(self.path, f"'{key}' must be a path or a list of paths")
                splits.setdefault(split, []).extend(written)
        return {split: written for split, written in splits.items() if written}

    def catalogue(self) -> Catalogue:
        names, key_points, base = self.names(), "kpt_shape" in self.values, self.values.get("path")
        if not self.splits():
            labels = TextLabels.of(self.folder)
            dialect = next(iter(labels.dialects()), YOLO)
            return labels.catalogue(dialect, names, lists=image_lists(self.folder), key_points=key_points)
        optional = ("val", "test") if "roboflow" in self.values else ("test",)  # named even if not exported
        paths = SplitPaths(self.folder, self.path, self.splits(), base if isinstance(base, str) else "")
        return paths.catalogue(names, optional, key_points)
