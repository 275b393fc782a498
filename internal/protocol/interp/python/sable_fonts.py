"""Has Matplotlib draw what a label's font lacks, such as Chinese or Hindi, with an installed font that does.

It imports no other driver, since a Python that a command starts uses it too.
"""

from __future__ import annotations

import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_FONT = (
    "sable: no installed font has {!r} (U+{:04X}), so it is drawn as a box. Use other characters, or install "
    "a font, such as Debian's fonts-noto-cjk or fonts-noto-core, or a font file in ~/.fonts\n"
)
_NO_SHAPING = (
    "sable: before 3.11, Matplotlib does not join or reorder the letters of Indic scripts, so such labels "
    "may be misspelled. Install a later Matplotlib\n"
)
_said: set[str] = set()


def _say_once(text: str, *values: object) -> None:
    if text not in _said and sys.stderr:
        _said.add(text)
        sys.stderr.write(text.format(*values))


def _rank(font: Any) -> tuple[object, ...]:
    """Put first what looks most like the default font. Of a font's regional forms, take the most read."""
    name = font.name
    return "Sans" not in name, "Mono" in name, not name.endswith(" SC"), name, font.fname


class _Fallback:
    """The fonts that follow a label's own. They are looked for only when a label needs one."""

    def __init__(self, fonts: Any) -> None:
        self.fonts = fonts  # the module matplotlib.font_manager
        self.families: list[str] = []
        self.found: dict[str, str | None] = {}  # a family by character, or None if the default font has it
        self.lacking: dict[str, int] = {}  # by character, how many fonts there were when none had it
        self.listed_for = 0  # the id of the figure for which the system's fonts were last listed

    def path(self, font: Any) -> Any:
        return self.fonts.FontPath(font.fname, font.index) if hasattr(font, "index") else font.fname

    def has(self, path: Any, character: str) -> bool:
        try:
            return bool(self.fonts.get_font(path).get_char_index(ord(character)))
        except (OSError, RuntimeError):  # the file is gone or damaged
            return False

    def add_new_fonts(self) -> None:
        """Matplotlib keeps its list of fonts in a file, and does not notice one that is installed later."""
        manager = self.fonts.fontManager
        for file in sorted(set(self.fonts.findSystemFonts()) - {font.fname for font in manager.ttflist}):
            with suppress(Exception):  # as Matplotlib skips what it cannot read
                manager.addfont(file)

    def search(self, character: str) -> str | None:
        fonts = self.fonts.fontManager.ttflist
        unseen = fonts[self.lacking.get(character, 0) :]
        for font in sorted(unseen, key=lambda font: (font.name not in self.families, _rank(font))):
            # That one has a box for every character.
            if not font.name.startswith("Last Resort") and self.has(self.path(font), character):
                if font.name not in self.families:
                    self.families.append(font.name)
                self.lacking.pop(character, None)
                self.found[character] = font.name
                return str(font.name)
        self.lacking[character] = len(fonts)
        return None

    def family_for(self, character: str, figure: object) -> str | None:
        if character in self.found:
            return self.found[character]
        default = self.fonts.FontProperties(family=["DejaVu Sans"], style="normal", weight="normal")
        if not character.isprintable() or self.has(self.fonts.findfont(default), character):
            return self.found.setdefault(character, None)
        family = self.search(character)
        if not family and self.listed_for != id(figure):
            self.listed_for = id(figure)
            self.add_new_fonts()
            family = self.search(character)
        return family

    def paths(self, wanted: Any) -> list[Any]:
        """Return of each family the font that is nearest in weight and style."""
        manager = self.fonts.fontManager

        def distance(font: Any) -> Any:
            weight = manager.score_weight(wanted.get_weight(), font.weight)
            return weight + manager.score_style(wanted.get_style(), font.style)

        return [
            self.path(min((font for font in manager.ttflist if font.name == family), key=distance))
            for family in self.families
        ]


def adapt(module: Any) -> None:
    """module is matplotlib.text. What this replaces is private, so a release that lacks it is left alone."""
    fonts = sys.modules.get("matplotlib.font_manager")
    prepare = getattr(module.Text, "_preprocess_math", None)
    if not fonts or not prepare:
        return
    fallback = _Fallback(fonts)
    find = getattr(fonts.FontManager, "_find_fonts_by_props", None)  # from 3.6, which can mix fonts in a line
    shapes = tuple(getattr(sys.modules["matplotlib"], "__version_info__", ()))[:2] >= (3, 11)

    def prepare_line(text: Any, line: str) -> Any:
        prepared = prepare(text, line)
        if line.isascii() or text.get_usetex():
            return prepared
        for character in line:
            family = fallback.family_for(character, text.figure)
            if not family and character not in fallback.lacking:
                continue
            if not shapes and "\u0900" <= character <= "\u0dff" and family:
                _say_once(_NO_SHAPING)
            is_math = prepared[1]
            if family and find and not is_math:
                continue
            own = text.get_fontproperties()
            if fallback.has(own.get_file() or fonts.findfont(own), character):
                continue
            if family:
                text.set_fontfamily(family)  # such a line is drawn in one font
            else:
                _say_once(_NO_FONT, character, ord(character))
        return prepared

    def find_with_fallback(manager: Any, wanted: Any, fontext: str = "ttf", *args: Any, **more: Any) -> Any:
        paths = find(manager, wanted, fontext, *args, **more)  # type: ignore[misc]
        if not fallback.families or fontext != "ttf" or not isinstance(wanted, fonts.FontProperties):
            return paths
        return [*paths, *(path for path in fallback.paths(wanted) if path not in paths)]

    module.Text._preprocess_math = prepare_line
    if find:
        fonts.FontManager._find_fonts_by_props = find_with_fallback
