"""Matplotlib figures, made without pyplot's global state or a display."""

import io
from typing import TYPE_CHECKING

from etils import epath

from yolojax.base.outputs import write_whole
from yolojax.plots.fonts import families, legible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_NAME = 28


def new_figure(width: float, height: float) -> "Figure":
    """Sides are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def literal(name: str) -> str:
    """A user's name for something, short enough for an axis and safe from being read as mathematics."""
    name = legible(name)
    if len(name) > LONGEST_NAME:  # long names tend to differ at one end or the other
        name = f"{name[: LONGEST_NAME // 2]}…{name[-LONGEST_NAME // 2 :]}"
    return name.replace("$", r"\$")


def save_figure(path: epath.PathLike, figure: "Figure") -> None:
    """Write a figure in the format that the path's suffix names."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_fontfamily(families(text.get_text()))
    file, content = epath.Path(path), io.BytesIO()
    figure.savefig(content, format=file.suffix.removeprefix("."))
    write_whole(file, content.getvalue())
