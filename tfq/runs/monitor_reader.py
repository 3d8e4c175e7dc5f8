"""Reading a monitor file, ours or Stable-Baselines3's, also after an editor or a spreadsheet has saved it."""

import csv
import json
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfq.datasets.tables import dialect
from tfq.utils.errors import RunError
from tfq.utils.files import decoded

_COLUMNS = ("r", "l", "t")
_MOST_BYTES = 10**9
_NUMBER = {mark: re.compile(dialect.number_pattern(mark)) for mark in ".,"}


class Episodes(NamedTuple):
    header: dict[str, Any]  # any program may add keys
    rows: np.ndarray  # return, length and time, as [episodes, 3]


def read_monitor(path: Path) -> Episodes:
    """Reads a file that may have more columns, and whose last line a running run may not have finished."""
    episodes, fault = salvage_monitor(path)
    if fault:
        raise RunError(f"{path} cannot be read as a monitor file: {fault}.")
    return episodes


def salvage_monitor(path: Path) -> tuple[Episodes, str | None]:
    """Returns all that can be read, and the first fault."""
    faults: list[str] = []
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over the limit of {_MOST_BYTES:,} bytes")
        episodes = _parse(re.findall(r".*\n|.+", decoded(path.read_bytes())), faults)
    except (OSError, ValueError) as error:
        return Episodes({}, np.zeros((0, 3))), getattr(error, "strerror", None) or str(error)
    return episodes, faults[0] if faults else None


def _parse(lines: list[str], faults: list[str]) -> Episodes:
    start, separator = dialect.find_header(lines, _COLUMNS)
    cells, first_row = dialect.record_at(lines, start, separator)
    names = list(map(dialect.plain, cells))
    for name in _COLUMNS:
        if name not in names:
            raise ValueError(
                f"none of its first {dialect.MOST_LINES_ABOVE_A_HEADER} lines names the columns r, l and t"
            )
        if names.count(name) > 1:
            raise ValueError(f"line {start + 1} names the column {name} twice")
    header = _header(lines[:start], separator, faults)
    records = _records(lines, first_row, separator, [])
    mark = _decimal_mark(cell for _, row in records for name, cell in zip(names, row, strict=False) if name in _COLUMNS)
    places = [names.index(name) for name in _COLUMNS]
    numbers = array("d")
    for number, cells in _records(lines, first_row, separator, faults):
        is_open = number == len(lines) and not lines[-1].endswith("\n")
        if is_open and not any(cells[max(places) :]):
            break
        try:
            numbers.extend(_row(cells, names, places, mark))
        except ValueError as error:
            faults.append(f"in line {number}, {error}")
            continue
        # A line that breaks off inside its time shows in that the times run backwards.
        if is_open and len(gaps := np.diff(numbers[2::3])) > 1 and gaps[-1] < 0 <= gaps[:-1].min():
            del numbers[-3:]
    return Episodes(header, np.array(numbers).reshape(-1, 3))


def _header(lines: list[str], separator: str, faults: list[str]) -> dict[str, Any]:
    """Finds the line of JSON. A spreadsheet splits it at its commas, quotes the pieces, and pads it."""
    for index, line in enumerate(lines):
        if re.match(r"\W*#\s*\{", line):
            for text in (line, ",".join(filter(None, dialect.record_at([line], 0, separator)[0]))):
                with suppress(ValueError, RecursionError):
                    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
            faults.append(f"in line {index + 1}, what follows # is not JSON")
    return {}


def _records(lines: list[str], start: int, separator: str, faults: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not blank, with the number of its line."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    while (number := start + reader.line_num + 1) <= len(lines):
        try:
            if "".join(cells := next(reader)).strip():
                yield number, cells
        except csv.Error as error:
            faults.append(f"in line {number}, the quotes are damaged ({error})")


def _row(cells: list[str], names: list[str], places: list[int], mark: str | None) -> list[float]:
    if "".join(cells[len(names) :]).strip() or len(cells) <= max(places):
        raise ValueError(f"there are {len(cells)} cells for {len(names)} columns")
    row = [_number(cells[place], names[place], mark) for place in places]
    if row[1] < 0 or row[1] % 1:
        raise ValueError(f"l is {cells[places[1]]!r}, which is not a number of steps")
    return row


def _tidied(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(str.maketrans(dialect.TYPOGRAPHY))).strip()


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The first cell that only one mark can read decides for the whole file."""
    for cell in map(_tidied, cells):
        if len(marks := [mark for mark, pattern in _NUMBER.items() if pattern.match(cell)]) == 1:
            return marks[0]
    return None


def _number(cell: str, column: str, mark: str | None) -> float:
    text = cell
    # A run reads its own file at its end, and those numbers need no pattern.
    if mark == "," or not cell.replace(".", "").lstrip("-").isdecimal():
        text = _tidied(cell)
        if not _NUMBER[mark or "."].match(text):
            text = "nan"
        elif "," in text and not mark:
            raise ValueError(f"the comma of {cell!r} may mark decimals or thousands. Save it with decimal points")
        text = re.sub(dialect.GROUPING[mark or "."], "", text).replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isfinite(number):
        return number
    like = f" with the file's decimal mark {mark!r}" if mark and (set(".,") - {mark}) & set(cell) else ""
    raise ValueError(f"{column} is {repr(cell[:40]) if cell.strip() else 'empty'}, which is not a number{like}")
