"""User text in figures: wrapping of names, and fallback fonts for scripts such as CJK."""

import re
from contextlib import suppress
from functools import cache
from unicodedata import east_asian_width

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_WORD_PATTERN = re.compile(r"[^ _/-]+[ _/-]*|[ _/-]+")  # a word and the separators after it


def measure_text_width(text: str) -> int:
    """Return the width of the longest line in Latin characters. A CJK character counts as two."""
    return max(
        sum(2 if east_asian_width(character) in "WF" else 1 for character in line)
        for line in text.split("\n")
    )


def shorten_name(name: str, max_length: int) -> str:
    """Return a printable name. The middle is elided, since names usually differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in name)
    if (width := measure_text_width(text)) <= max_length:
        return text
    half_count = max(max_length * len(text) // width // 2, 1)
    return f"{text[: half_count - 1]}…{text[-half_count:]}"


def wrap_name(name: str, width: int) -> str:
    """Wrap ``name`` to two lines of ``width`` characters, between words only.

    A line that is still too long is shortened by `shorten_name`.
    """
    words = _WORD_PATTERN.findall(name)
    word_count = 1
    while word_count < len(words):
        if measure_text_width("".join(words[: word_count + 1]).rstrip()) > width:
            break
        word_count += 1
    lines = "".join(words[:word_count]).rstrip(), "".join(words[word_count:])
    return "\n".join(shorten_name(line, width) for line in lines if line)


def apply_fallback_fonts(figure: Figure) -> None:
    """Add installed fonts to each text whose own font lacks some of its characters.

    Call it before ``savefig`` if names are in a script such as Chinese, Japanese or Korean.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The finished figure, which is modified in place.
    """
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        fallback_families = (
            _find_font_family(character)
            for character in text.get_text()
            if character.isprintable() and not font.get_char_index(ord(character))
        )
        if families := list(dict.fromkeys(filter(None, fallback_families))):
            # Many CJK fonts have no bold face, about which Matplotlib would log a warning.
            all_families = dict.fromkeys([*text.get_fontfamily(), *families])
            text.set(fontfamily=list(all_families), fontweight="normal")


@cache
def _find_font_family(character: str) -> str | None:
    """Register an installed font that has ``character``, and return its family name."""
    for path, family, codepoints in _index_system_fonts():
        if ord(character) in codepoints:
            # Matplotlib's font cache omits fonts that were installed after its first use.
            font_manager.fontManager.addfont(path)
            return family
    return None


@cache
def _index_system_fonts() -> list[tuple[str, str, frozenset[int]]]:
    """Return the path, name and code points of each installed family, sans-serif ones first."""
    fonts: dict[str, tuple[str, str, frozenset[int]]] = {}
    for path in sorted(font_manager.findSystemFonts()):
        with suppress(OSError, RuntimeError):  # a corrupt or unsupported file
            font = FT2Font(path)
            family = font.family_name
            # A last-resort font has a placeholder box for every character.
            is_last_resort = re.search("last ?resort", family, re.IGNORECASE)
            if font.scalable and not is_last_resort and family not in fonts:
                fonts[family] = path, family, frozenset(font.get_charmap())
    return [fonts[family] for family in sorted(fonts, key=lambda name: ("Sans" not in name, name))]
