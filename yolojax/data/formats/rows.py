"""One row of a label file as an object: its values, and the shapes that labelling tools draw.

Angles are in degrees, clockwise on the screen.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from yolojax.data.formats.catalogue import class_name

Corners = tuple[float, float, float, float]
Outline = tuple[float, ...]  # x1, y1, x2, y2, x3, …


_ELLIPSE_POINTS = 32


class Object(NamedTuple):
    box: Corners  # x1, y1, x2, y2
    label: int | str  # as the file calls the class
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    line: int | None = None
    outlines: tuple[Outline, ...] = ()  # its polygons, or a turned box's corners; never clipped


def label_of(written: object) -> str:
    """A class's name, or a ValueError fit to show."""
    if isinstance(written, str | int) and (name := class_name(str(written))):
        return name
    raise ValueError("has no class name")


def numbers(values: Sequence[Any]) -> list[float]:
    """Finite numbers, or a ValueError fit to show."""
    try:
        if math.isfinite(sum(result := list(map(float, values)))):
            return result
    except TypeError, ValueError, OverflowError:
        pass
    if len(values) == 1:
        raise ValueError(f"{values[0]!r:.40} is not a number")
    return [number_of(value) for value in values]  # finds the culprit


def number_of(value: object) -> float:
    return numbers([value])[0]


def flag(value: object) -> bool:
    """A yes or no as tools write it, or a ValueError fit to show."""
    text = str(value).strip().lower()
    if text in ("0", "false", "no", "none", "unspecified", ""):
        return False
    return text in ("true", "yes") or number_of(value) != 0


def bounds(points: Sequence[float]) -> Corners:
    """The box round a polygon x1, y1, x2, y2, x3, …"""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def polygon(points: Sequence[float], label: int | str, difficult: bool = False, line: int | None = None) -> Object:
    if not points or len(points) % 2:
        raise ValueError("its points must be pairs of x and y")
    return Object(bounds(points), label, difficult, False, None, line, (tuple(points),))


def rectangle(box: Corners, label: str, angle: float, pivot: tuple[float, float]) -> Object:
    if not angle:
        return Object(box, label)
    x1, y1, x2, y2 = box
    return polygon(_rotated([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], angle, pivot), label)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, label: str, angle: float = 0) -> Object:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    box = centred(x, y, 2 * math.hypot(radius_x * cos, radius_y * sin), 2 * math.hypot(radius_x * sin, radius_y * cos))
    steps = [math.tau * step / _ELLIPSE_POINTS for step in range(_ELLIPSE_POINTS)]
    points = [(x + radius_x * math.cos(step), y + radius_y * math.sin(step)) for step in steps]
    return Object(box, label, outlines=(_rotated(points, angle, (x, y)),))


def _rotated(points: Sequence[tuple[float, float]], angle: float, pivot: tuple[float, float]) -> Outline:
    turn, centre = complex(math.cos(math.radians(angle)), math.sin(math.radians(angle))), complex(*pivot)
    moved = [centre + (complex(x, y) - centre) * turn for x, y in points]
    return tuple(value for point in moved for value in (point.real, point.imag))
