"""What `predict` writes: the JSON list, model-labelled data sets, and drawn images and videos.

Each writer is a context that gives a function.
"""

import contextlib
import itertools
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import yaml

from yolojax.base import files
from yolojax.base.errors import UserError
from yolojax.base.outputs import Output, check_outputs, json_output, numbered_folder, replacing, write_whole
from yolojax.data.dataset import Pixels
from yolojax.data.images import IMAGE_SUFFIXES
from yolojax.inference.inputs import RESULTS_MARK, Source
from yolojax.inference.predictor import Found
from yolojax.inference.video import Frame, VideoWriter
from yolojax.plots.draw import save_image


class Result(NamedTuple):
    source: Source
    found: Found
    frame: Frame | None = None  # of a video or a camera
    drawn: Pixels | None = None


Write = Callable[[Result], None]
ORIGIN = "Model-labelled by yolojax predict."


@contextlib.contextmanager
def json_writer(path: Path) -> Iterator[Write]:
    def write(result: Result) -> None:
        place = {"image": result.source.path} | ({"frame": result.frame.number} if result.frame else {})
        for label, score, box in _rows(result):
            add(place | {"label": label, "name": result.found.classes[label], "score": score, "box": box})

    with _text_file(path) as file, _json_list(file) as add:
        yield write


@contextlib.contextmanager
def yolo_writer(folder: Path, classes: Sequence[str]) -> Iterator[Write]:
    def write(result: Result) -> None:
        height, width = result.found.picture.size()
        with _text_file((folder / "labels" / _image_name(result)).with_suffix(".txt")) as file:
            for label, _, (x, y, w, h) in _objects(result):
                fractions = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
                print(label, *(f"{fraction:.6f}" for fraction in fractions), file=file)
        _keep_image(folder, result)  # last, since an image without its labels would pass for background

    with _text_file(folder / "data.yaml") as file:
        print(f"# {ORIGIN}", file=file)
        yaml.safe_dump({"train": "images", "names": list(classes)}, file, allow_unicode=True, sort_keys=False)
    yield write


@contextlib.contextmanager
def coco_writer(folder: Path, classes: Sequence[str]) -> Iterator[Write]:
    image_ids, annotation_ids = itertools.count(1), itertools.count(1)

    def write(result: Result) -> None:
        image_id, (height, width) = next(image_ids), result.found.picture.size()
        _keep_image(folder, result)
        add_image({"id": image_id, "file_name": f"images/{_image_name(result)}", "height": height, "width": width})
        for label, score, box in _objects(result):
            ids = {"id": next(annotation_ids), "image_id": image_id, "category_id": label + 1}
            add_annotation(ids | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0, "score": score})

    categories = [{"id": label + 1, "name": name} for label, name in enumerate(classes)]
    with (
        _coco_file(folder / "annotations.json", categories) as (images, annotations),
        _json_list(images) as add_image,
        _json_list(annotations) as add_annotation,
    ):
        yield write


DATA_SET_WRITERS = {"yolo": yolo_writer, "coco": coco_writer}


def _rows(result: Result) -> Iterator[tuple[int, float, list[float]]]:
    found = result.found
    scores, boxes = found.scores.astype(np.float64).round(6), found.boxes.astype(np.float64).round(2)
    return zip(found.labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)


def _objects(result: Result) -> Iterator[tuple[int, float, list[float]]]:
    """Boxes as x, y, width and height, less those that lay wholly outside the image."""
    for label, score, (x1, y1, x2, y2) in _rows(result):
        if x2 > x1 and y2 > y1:
            yield label, score, [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]


def _image_name(result: Result) -> str:
    """Below `images`. Names that mean something in a YOLO set gain an underscore, or tools would mispair them."""
    stem = re.sub(r"(?i)(?<![^/])((images|labels)_*(?=/)|classes_*$)", r"\1_", result.source.stem)
    suffix = Path(result.source.path).suffix
    if result.frame:
        return f"{stem}.frames/{result.frame.number:06}.jpg"
    return stem + (suffix if suffix.lower() in IMAGE_SUFFIXES else ".jpg")


def _keep_image(folder: Path, result: Result) -> None:
    """Without boxes."""
    path = folder / "images" / _image_name(result)
    if result.frame:
        save_image(path, result.frame.pixels)
    else:
        write_whole(path, Path(result.source.path).read_bytes())


@contextlib.contextmanager
def _text_file(path: Path) -> Iterator[IO[str]]:
    """Bytes of a file name that are not UTF-8 become escapes, which is what JSON wants."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        yield file


@contextlib.contextmanager
def _json_list(file: IO[str]) -> Iterator[Callable[[Any], object]]:
    """An item a line."""
    separators = itertools.chain(["\n"], itertools.repeat(",\n"))
    file.write("[")
    yield lambda item: file.write(next(separators) + json.dumps(item, ensure_ascii=False))
    file.write("\n]\n")


@contextlib.contextmanager
def _coco_file(path: Path, categories: list[dict[str, Any]]) -> Iterator[tuple[IO[str], IO[str]]]:
    """Where to write the images and the annotations. Both lists grow at once, so the second waits on disk."""
    with _text_file(path) as file, tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as annotations:
        head = json.dumps({"info": {"description": ORIGIN}, "categories": categories}, ensure_ascii=False)
        file.write(head.removesuffix("}") + ',\n"images": ')
        yield file, annotations
        file.write(',"annotations": ')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        file.write("}\n")


DATA_SET = "model-labelled"


class Destinations(NamedTuple):
    out: str | None
    json: str | None
    labels: str | None  # the format of a data set
    draw: bool
    show: bool


def drawn_path(folder: Path, source: Source) -> Path:
    own = Path(source.path).suffix
    suffix = ".mp4" if source.clip else own if own.lower() in (".jpg", ".jpeg", ".png") else ".jpg"
    return folder / (source.stem + suffix)


def refuse_overwriting(wanted: Destinations, sources: Sequence[Source], weights: str) -> None:
    """Only earlier results are replaced: never an input, a data set, or a picture in a folder of the user's own."""
    if remote := [path for path in (wanted.out, wanted.json) if path and files.is_remote(path)]:
        raise UserError(f"{remote[0]}: predict writes to a local disk only")
    outputs = [json_output(wanted.json)]
    folder = Path(wanted.out or Path("runs", "predict-N"))
    is_ours = (folder / RESULTS_MARK).exists()
    if wanted.draw:
        outputs += [Output(drawn_path(folder, source), lambda _: is_ours) for source in sources]
    if wanted.labels:
        outputs.append(Output(folder / DATA_SET, is_folder=True))
    check_outputs(outputs, inputs=[weights, *(source.path for source in sources)])


def make_folder(out: str | None) -> Path:
    folder = Path(out or numbered_folder("predict"))
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / RESULTS_MARK).touch()
    return folder


def save_drawn_image(folder: Path, result: Result) -> None:
    """Any thread may call this."""
    assert result.drawn is not None
    save_image(drawn_path(folder, result.source), result.drawn)


@contextlib.contextmanager
def drawn_video_writer(folder: Path) -> Iterator[Write]:
    """A file for each video or camera."""
    writer: VideoWriter
    current: Source | None = None

    def write(result: Result) -> None:
        nonlocal writer, current
        if result.frame and result.source.clip and result.drawn is not None:
            if result.source is not current:
                unfinished.close()
                current = result.source
                partial = unfinished.enter_context(replacing(drawn_path(folder, current)))
                writer = unfinished.enter_context(contextlib.closing(VideoWriter(partial, result.source.clip)))
            writer.write(result.frame._replace(pixels=result.drawn))

    with contextlib.ExitStack() as unfinished:
        yield write
