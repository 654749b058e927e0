"""Classification data as `train/<class>/x.jpg`."""

import functools

from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats import box_checks
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, by_split, class_name
from yolojax.data.formats.folder import IMAGE_FOLDERS, Folder
from yolojax.data.formats.split_names import split_named
from yolojax.data.images import ImageFile


def catalogue(folder: Folder) -> Catalogue | None:
    """None unless `train` has two or more class folders. `train/images` is detection data that lacks its labels."""
    places = {image: _split_and_class(folder, image) for image in folder.images}
    trained = {name for split, name in places.values() if split == "train" and name}
    if len(trained) < 2 or IMAGE_FOLDERS & {name.lower() for name in trained}:
        return None
    labels = {name: label for label, name in enumerate(sorted(trained))}

    def entry(image: str, kind: str) -> Entry:
        name = folder.name_of(image)
        if kind not in labels:
            return broken(name, BadFile(image, "is not in the folder of a class that the training split has"))
        return Entry(name, image, functools.partial(_sample, name, image, labels[kind]))

    splits = by_split((split, entry(image, kind)) for image, (split, kind) in places.items())
    return Catalogue(tuple(labels), tuple(labels.values()), splits, whole_image=True)


def _split_and_class(folder: Folder, image: str) -> tuple[str, str]:
    top, *below = folder.name_of(image).split("/")
    split = split_named(top) or folder.prefixed_splits.get(f"{folder.root}/{top}", UNSPLIT)
    return split if below else UNSPLIT, class_name(below[0]) if len(below) > 1 else ""


def _sample(name: str, image: str, label: int) -> Sample:
    picture = ImageFile(image)
    size = picture.size()
    return box_checks.sample(name, name, picture, size, box_checks.whole_image(size, label))
