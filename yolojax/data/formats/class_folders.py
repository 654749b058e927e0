"""Classification data as `train/<class>/x.jpg`."""

from yolojax.base.errors import BadFile
from yolojax.data.dataset import Sample
from yolojax.data.formats.annotation import covering, unchecked_sample
from yolojax.data.formats.catalogue import UNSPLIT, Catalogue, Entry, broken, by_split, class_name, split_named
from yolojax.data.formats.folder import IMAGE_FOLDERS, Folder
from yolojax.data.images import ImageFile


def of_class_folders(folder: Folder) -> Catalogue | None:
    """None unless `train` has two or more class folders. `train/images` is detection data that lacks its labels."""
    places = {image: _split_and_class(folder, image) for image in folder.images}
    trained = {name for split, name in places.values() if split == "train" and name}
    if len(trained) < 2 or IMAGE_FOLDERS & {name.lower() for name in trained}:
        return None
    labels = {name: label for label, name in enumerate(sorted(trained))}

    def read(name: str, image: str) -> Sample:
        picture = ImageFile(image)
        size = picture.size()
        return unchecked_sample(name, name, picture, size, covering(size, labels[places[image][1]]))

    def entry(image: str, kind: str) -> Entry:
        cause = "is not in the folder of a class that the training split has"
        return folder.entry(image, read) if kind in labels else broken(folder.name_of(image), BadFile(image, cause))

    splits = by_split((split, entry(image, kind)) for image, (split, kind) in places.items())
    return Catalogue(tuple(labels), tuple(labels.values()), splits, whole_image=True)


def _split_and_class(folder: Folder, image: str) -> tuple[str, str]:
    top, *below = folder.name_of(image).split("/")
    split = split_named(top) or folder.prefixed_splits.get(f"{folder.root}/{top}", UNSPLIT)
    return split if below else UNSPLIT, class_name(below[0]) if len(below) > 1 else ""
