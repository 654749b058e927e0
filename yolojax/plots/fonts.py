"""Fonts for users' text, in whatever script it is written."""

import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.font_manager import FontProperties

BUNDLED = "DejaVu Sans"  # comes with Matplotlib: Latin, Greek, Cyrillic, Armenian, Georgian, Hebrew and Arabic


def typeset(text: str, size: float) -> tuple[str, "FontProperties"]:
    """The text on one line, and fonts that draw it. A character that no font has is spelled as its code point."""
    from matplotlib.font_manager import FontProperties

    text = " ".join(text.split())
    families = dict.fromkeys([BUNDLED, *filter(None, map(_family_with, text))])
    legible = "".join(character if _family_with(character) else f"<{ord(character):04X}>" for character in text)
    if legible != text:
        warnings.warn(
            "No installed font has all the letters of some names, so they are drawn as code points. "
            "Install a font for their script (Debian and Ubuntu: apt install fonts-noto-core fonts-noto-cjk).",
            stacklevel=1,
        )
    return legible, FontProperties(family=list(families), size=size)


@cache
def _family_with(character: str) -> str | None:
    from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

    if get_font(findfont(FontProperties(family=[BUNDLED]))).get_char_index(ord(character)):
        return BUNDLED
    for path, characters in _installed_fonts().items():
        if ord(character) in characters:
            fontManager.addfont(path)  # Matplotlib's own list is cached on disk, and misses fonts installed since
            return get_font(path).family_name
    return None


@cache
def _installed_fonts() -> dict[str, frozenset[int]]:
    """The code points of each font file, plain sans-serif ones first."""
    from matplotlib.font_manager import findSystemFonts
    from matplotlib.ft2font import FT2Font

    fonts = {}
    for path in sorted(findSystemFonts(), key=lambda path: ("Sans" not in path, "Regular" not in path, path)):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        # Colour emoji are bitmaps, which Matplotlib cannot scale; "last resort" fonts draw a box for everything.
        if font.scalable and "LastResort" not in Path(path).name:
            fonts[path] = frozenset(font.get_charmap())
    return fonts
