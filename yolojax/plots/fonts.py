"""Fonts for users' text, in whatever script it is written."""

import warnings
from functools import cache
from pathlib import Path

BUNDLED = "DejaVu Sans"  # comes with Matplotlib: Latin, Greek, Cyrillic, Armenian, Georgian, Hebrew and Arabic


def legible(text: str) -> str:
    """The text on one line, with any character that no font has spelled as its code point."""
    text = " ".join(text.split())
    if not all(map(_family_with, text)):
        warnings.warn(
            "No installed font has all the letters of some names, so they are drawn as code points. "
            "Install a font for their script (Debian and Ubuntu: apt install fonts-noto-core).",
            stacklevel=1,
        )
    return "".join(character if _family_with(character) else f"<{ord(character):04X}>" for character in text)


def families(text: str) -> list[str]:
    """The font families that draw the text between them."""
    return list(dict.fromkeys([BUNDLED, *filter(None, map(_family_with, text))]))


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
    """The code points of each font file, best first: the packaged CJK fonts, then the system's plain sans-serifs."""
    from matplotlib.font_manager import findSystemFonts
    from matplotlib.ft2font import FT2Font
    from rendercv_fonts import path_of

    system = sorted(findSystemFonts(), key=lambda path: ("Sans" not in path, "Regular" not in path, path))
    fonts = {}
    for path in [str(path_of["Noto Sans"] / f"NotoSans{region}-Regular.ttf") for region in ("JP", "SC", "KR")] + system:
        try:
            font = FT2Font(path)
        except OSError, RuntimeError:
            continue
        # Colour emoji are bitmaps, which Matplotlib cannot scale; "last resort" fonts draw a box for everything.
        if font.scalable and "LastResort" not in Path(path).name:
            fonts[path] = frozenset(font.get_charmap())
    return fonts
