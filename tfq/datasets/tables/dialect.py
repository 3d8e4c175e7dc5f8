"""How spreadsheets write a table as text. This needs no pyarrow, so `monitor.csv` is read by the same rules."""

import csv
from collections.abc import Collection, Sequence
from itertools import islice

SEPARATORS = ",;\t|"
MOST_LINES_ABOVE_A_HEADER = 100
GROUPING = {".": "[,' ]", ",": "[.' ]"}
"""The pattern of what may stand between thousands, for each decimal mark."""
TYPOGRAPHY = {"\u00a0": " ", "\u202f": " ", "\u2019": "'", "\u2212": "-"}
"""The plain form of each character that some locales write in numbers."""


def plain(name: str) -> str:
    """Returns a column's name without what typing varies in."""
    return " ".join(name.replace("_", " ").split()).casefold()


def number_pattern(mark: str) -> str:
    """Returns a regular expression for a number with this decimal mark, which Python and Arrow both understand."""
    whole = rf"([1-9]\d{{0,2}}({GROUPING[mark]}\d{{3}})+|\d+)"
    return rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?( ?%)?$"


def record_at(lines: Sequence[str], start: int, separator: str) -> tuple[list[str], int]:
    """Returns the cells of the row that begins on a line, and the index of the line after it."""
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True)
    try:
        return [cell.strip() for cell in next(reader, [])], start + reader.line_num
    except csv.Error:
        return [], start


def find_header(
    lines: Sequence[str], expected: Collection[str], skip: int | None = None, separator: str | None = None
) -> tuple[int, str]:
    """Returns the line and the separator that give the most of the expected columns, or else the most columns."""
    wanted = set(map(plain, expected))

    def fit(place: tuple[int, str]) -> tuple[int, int]:
        names = record_at(lines, *place)[0]
        found = len(wanted.intersection(map(plain, names)))
        return found, 0 if found else len(names)

    starts = range(min(len(lines), MOST_LINES_ABOVE_A_HEADER) or 1) if skip is None else [skip]
    return max(((start, each) for start in starts for each in separator or SEPARATORS), key=fit)
