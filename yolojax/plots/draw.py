"""Boxes on images, and images on sheets."""

import colorsys
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from etils import epath
from jaxtyping import Float, Int, UInt8

from yolojax.base import files
from yolojax.base.errors import UserError
from yolojax.base.outputs import write_whole
from yolojax.plots.fonts import families, legible

Image = UInt8[np.ndarray, "_ _ 3"]
Colour = tuple[int, int, int]

PAPER = (255, 255, 255)
CELL_SIDE = 480  # the longest side of an image on a sheet
GAP = 6
CAPTION_SIZE = 13


def draw(
    image_rgb: Image,
    boxes: Float[np.ndarray, "n 4"],
    labels: Int[np.ndarray, "n"],
    names: Sequence[str],
    scores: Float[np.ndarray, "n"] | None = None,
    *,
    min_side: int = 0,
) -> Image:
    """A copy of the image with its boxes, the first on top, enlarged beforehand to a longer side of `min_side`."""
    scale = max(min_side / max(image_rgb.shape[:2]), 1)
    canvas = resized(image_rgb, scale)
    height, width = canvas.shape[:2]
    thickness, text_size = max(round((height + width) / 600), 2), max(round((height + width) / 85), 11)
    corners = np.clip(np.rint(boxes * scale), 0, [width - 1, height - 1] * 2).astype(int).tolist()
    for index in reversed(range(len(corners))):
        cv2.rectangle(canvas, corners[index][:2], corners[index][2:], class_colour(labels[index]), thickness)
    for index in reversed(range(len(corners))):
        words = [names[labels[index]]] if scores is None else [names[labels[index]], f"{scores[index]:.2f}"]
        tag = np.hstack([_lettering(word, text_size, class_colour(labels[index])) for word in words])
        left, top = corners[index][:2]
        _paste(canvas, tag, top - len(tag), left - thickness // 2)
    return canvas


def sheet(images: Sequence[Image], captions: Sequence[str] | None = None, *, columns: int | None = None) -> Image:
    """A grid of images, each scaled to the longest side among them, or to `CELL_SIDE` if that is less."""
    side = min(max(max(image.shape[:2]) for image in images), CELL_SIDE)
    cells = [resized(image, side / max(image.shape[:2])) for image in images]
    width = max(cell.shape[1] for cell in cells)
    if captions is not None:
        strips = [_lettering(caption, CAPTION_SIZE, PAPER)[:, :width] for caption in captions]
        cells = [_stacked([strip, cell], width) for strip, cell in zip(strips, cells, strict=True)]
    columns = min(columns or math.ceil(math.sqrt(len(cells))), len(cells))
    rows = itertools.batched(cells, columns, strict=False)
    tops = np.cumsum([GAP] + [max(map(len, row)) + GAP for row in rows]).tolist()
    canvas = np.full((tops[-1], columns * (width + GAP) + GAP, 3), PAPER, np.uint8)
    for index, cell in enumerate(cells):
        _paste(canvas, cell, tops[index // columns], GAP + index % columns * (width + GAP))
    return canvas


def is_sheet(path: str) -> bool:
    """Whether an image file has the blank margin that `sheet` leaves all round."""
    image = cv2.imdecode(np.frombuffer(files.read_bytes(path), np.uint8), cv2.IMREAD_GRAYSCALE)
    if image is None or min(image.shape) < 4 * GAP:
        return False
    margin, beside_it = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), image[GAP + 1]
    return bool(margin.mean() > 245 > beside_it.mean())


def save_image(path: epath.PathLike, rgb: Image) -> None:
    """Write an image in the format that the path's suffix names."""
    file = epath.Path(path)
    if not cv2.haveImageWriter(file.suffix):
        raise UserError(f"{file}: cannot write an image of this kind; use .jpg or .png")
    write_whole(file, cv2.imencode(file.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())


def class_colour(label: int) -> Colour:
    """A colour light enough to carry black text. Steps of the golden ratio keep any run of hues far apart."""
    red, green, blue = colorsys.hls_to_rgb((0.3 + label * 0.618034) % 1, 0.66, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def resized(image: Image, scale: float) -> Image:
    """A new image; enlarged ones keep their pixels sharp."""
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


@lru_cache(maxsize=4096)
def _lettering(text: str, size: int, background: Colour) -> Image:
    """One line of text. Matplotlib shapes joined scripts and mixes fonts, which OpenCV and a plain Pillow cannot."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    text, font = legible(text), FontProperties(family=families(text), size=size)
    margin, points_per_inch = size // 5, 72
    width, _, _ = RendererAgg(1, 1, points_per_inch).get_text_width_height_descent(text, font, ismath=False)
    renderer = RendererAgg(math.ceil(width) + 2 * margin + 1, round(1.35 * size), points_per_inch)
    renderer.draw_text(renderer.new_gc(), margin, size, text, font, angle=0)
    coverage = np.asarray(renderer.buffer_rgba())[..., 3:] / 255
    return np.rint((1 - coverage) * background).astype(np.uint8)


def _stacked(parts: Sequence[Image], width: int) -> Image:
    return np.vstack(
        [np.pad(part, [(0, 0), (0, width - part.shape[1]), (0, 0)], constant_values=255) for part in parts]
    )


def _paste(canvas: Image, patch: Image, top: int, left: int) -> None:
    """Copy the patch to the nearest place where it is wholly in the frame, cropping it only if there is none."""
    patch = patch[: canvas.shape[0], : canvas.shape[1]]
    height, width = patch.shape[:2]
    top, left = min(max(top, 0), canvas.shape[0] - height), min(max(left, 0), canvas.shape[1] - width)
    canvas[top : top + height, left : left + width] = patch
