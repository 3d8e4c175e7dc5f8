"""Saving a figure whose words may need other fonts than Matplotlib's own."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from tfq.core.files import atomic_file

log = logging.getLogger(__name__)


def save_figure(figure: Figure, path: Path, form: str) -> None:
    with _matplotlib_quiet():
        if missing := _add_fonts(figure.findobj(Text)):
            log.warning(
                f"No installed font has {' '.join(sorted(missing)[:10])}, so {path.name} shows boxes there. "
                "Install one that does, such as a Noto font."
            )
        with atomic_file(path) as file:
            figure.savefig(file, format=form)


@contextmanager
def _matplotlib_quiet() -> Iterator[None]:
    """It would warn of each missing glyph, and of each font that comes in another weight only."""
    theirs = logging.getLogger(font_manager.__name__)
    level = theirs.level
    theirs.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            yield
    finally:
        theirs.setLevel(level)


def _add_fonts(texts: list[Text]) -> set[str]:
    """Returns the characters that no font has."""
    missing = {each for text in texts for each in text.get_text() if each.isprintable()}
    for family in {family for text in texts for family in text.get_fontfamily()}:
        missing -= _drawn_by(family, missing)
    offers = {family: _drawn_by(family, missing) for family in _installed_families()} if missing else {}
    # The fewest fonts, so that one word is not set in two.
    while best := max(offers, key=lambda family: len(offers[family] & missing), default=None):
        if not offers[best] & missing:
            break
        missing -= offers[best]
        for text in texts:
            text.set_fontfamily([*text.get_fontfamily(), best])
    return missing


def _drawn_by(family: str, characters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    except (OSError, RuntimeError):
        return set()
    return {each for each in characters if font.get_char_index(ord(each))}


def _installed_families() -> list[str]:
    manager = font_manager.fontManager
    # Matplotlib lists the system's fonts once, and never notices one that is installed later.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    # Last Resort has a box for every character.
    return sorted({font.name for font in manager.ttflist if "LastResort" not in font.name.replace(" ", "")})
