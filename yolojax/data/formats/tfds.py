"""TensorFlow Datasets, prepared as ArrayRecord. Neither TensorFlow nor the network is used."""

import functools
import io
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolojax.base import files
from yolojax.base.errors import BadFile, UserError
from yolojax.data.classes import COCO_IDS
from yolojax.data.dataset import Pixels, Sample
from yolojax.data.formats.annotation import clipped, covering, image_id, unchecked_sample
from yolojax.data.formats.catalogue import Catalogue, Entry, canonical, distinct
from yolojax.data.formats.rows import Object
from yolojax.data.headers import Header, read_header
from yolojax.data.images import decode
from yolojax.data.problems import Report


@dataclass(frozen=True, slots=True, eq=False)
class _RecordImage:
    """Stays in its record until it is read."""

    records: Sequence[bytes]
    index: int
    name: str
    size: tuple[int, int]
    checksum: int

    def read(self, at_least: tuple[int, int] | None = None) -> Pixels:
        encoded = _features(self.records, self.index, self.name)["image"].bytes_list.value[0]
        return decode(encoded, Header(self.size), self.name, at_least)

    def stamp(self) -> str:
        return f"{self.size}:{self.checksum}"


def catalogue(name: str, report: Report) -> Catalogue:
    builder = _builder(name)
    label, whole_image = _label_feature(builder.info.features, name)
    classes = tuple(distinct(dict(enumerate(label.names))).values())

    def entries(split: str) -> list[Entry]:
        records = builder.as_data_source(split, deserialize_method=_tfds().decode.DeserializeMethod.RAW_BYTES)
        read = functools.partial(_sample, records, whole_image, report)
        places = (f"{builder.data_dir}/{split}#{index}" for index in range(len(records)))
        return [Entry(files.name(place), place, functools.partial(read, i, place)) for i, place in enumerate(places)]

    is_coco = builder.name == "coco" and len(classes) == len(COCO_IDS)
    splits = {canonical(split): functools.partial(entries, split) for split in builder.info.splits}
    return Catalogue(classes, COCO_IDS if is_coco else tuple(range(len(classes))), splits, whole_image)


def _tfds() -> Any:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # or it may ask Google's bucket about a data set that is already here
    return tfds


def _builder(name: str) -> Any:
    """From the prepared files alone: the code that built them may need TensorFlow."""
    data_dir = files.absolute(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    # Not `tfds build`, which cannot start without Apache Beam.
    prepare = f"tfds.builder({name!r}, file_format='array_record').download_and_prepare()"
    how = f'install yolojax[tfds-build] and run: python -c "import tensorflow_datasets as tfds; {prepare}"'
    directory = _newest_version(data_dir, name)
    if directory is None:
        raise UserError(f"tfds:{name} is not prepared in {data_dir}; set TFDS_DATA_DIR, or {how}")
    builder = _tfds().builder_from_directory(directory)
    if "array_record" not in {file_format.value for file_format in builder.info.available_file_formats()}:
        raise UserError(
            f"{directory} is not ArrayRecord, and TFRecord has no random access; in a new TFDS_DATA_DIR, {how}"
        )
    return builder


def _newest_version(data_dir: str, name: str) -> str | None:
    """`name` is `dataset[/config][:version]`."""
    dataset, _, version = name.partition(":")
    home = files.join(data_dir, dataset)
    paths = files.children(home) if files.is_folder(home) else []
    versions = [path for path in paths if re.fullmatch(r"\d+\.\d+\.\d+", files.name(path))]
    if paths and not versions and "/" not in dataset:
        raise UserError(f"tfds:{name} needs a config, such as tfds:{dataset}/{files.name(paths[-1])}")
    ready = [path for path in versions if version in ("", files.name(path)) and files.exists(f"{path}/features.json")]
    return max(ready, key=lambda path: [int(part) for part in files.name(path).split(".")], default=None)


def _label_feature(features: Any, name: str) -> tuple[Any, bool]:
    """The feature that names the classes, and whether it labels whole images."""
    keys = set(features.keys())
    if {"image", "objects"} <= keys and {"bbox", "label"} <= set(features["objects"].keys()):
        return features["objects"]["label"], False
    if {"image", "label"} <= keys and hasattr(features["label"], "names"):
        return features["label"], True
    raise UserError(f"tfds:{name} needs 'image' with 'label', or with 'objects' that have 'bbox' and 'label'")


def _features(records: Sequence[bytes], index: int, place: str) -> Any:
    """Parsed here, since TFDS would decode the image too, or else call on TensorFlow."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        return tf_example_pb2.Example.FromString(records[index]).features.feature
    except (RuntimeError, IndexError, DecodeError) as error:
        raise BadFile(place, f"the record cannot be read: {error}") from None


def _sample(records: Sequence[bytes], whole_image: bool, report: Report, index: int, place: str) -> Sample:
    features = _features(records, index, place)
    encoded = features["image"].bytes_list.value[0]
    size = read_header(io.BytesIO(encoded), place).stored  # TFDS's boxes take no notice of EXIF
    names = [*features["image/filename"].bytes_list.value, *features["file_name"].bytes_list.value]
    name = names[0].decode(errors="replace") if names else files.name(place)
    if not whole_image:
        found = clipped(list(_objects(features, size)), size, name, place, report)
    elif (label := features["label"].int64_list.value[0]) >= 0:
        found = covering(size, label)
    else:
        raise BadFile(place, "the image has no label")
    id_ = next(iter(features["image/id"].int64_list.value), image_id(name))
    return unchecked_sample(name, id_, _RecordImage(records, index, place, size, zlib.crc32(encoded)), size, found)


def _objects(features: Any, size: tuple[int, int]) -> Iterator[Object]:
    def column(key: str) -> Sequence[Any]:
        return features[f"objects/{key}"].int64_list.value or [None] * len(corners)

    height, width = size
    corners = np.reshape(features["objects/bbox"].float_list.value, (-1, 4)).tolist()
    columns = corners, column("label"), column("is_difficult"), column("is_crowd"), column("area")
    for (y1, x1, y2, x2), label, difficult, crowd, area in zip(*columns, strict=True):
        yield Object((x1 * width, y1 * height, x2 * width, y2 * height), label, bool(difficult), bool(crowd), area)
