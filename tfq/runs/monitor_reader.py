"""Reading a monitor file, ours or Stable-Baselines3's, also after an editor or a spreadsheet has saved it."""

import csv
import io
import itertools
import json
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfq.utils.errors import RunError
from tfq.utils.files import decoded

_COLUMNS = ("r", "l", "t")
_MOST_BYTES = 10**9
_MOST_LINES_ABOVE_COLUMNS = 100
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class Episodes(NamedTuple):
    header: dict[str, Any]
    rows: np.ndarray  # return, length and time, as [episodes, 3]


def read_monitor(path: Path) -> Episodes:
    """It may have more columns. A running run's last line may be cut off."""
    episodes, fault = salvage_monitor(path)
    if fault:
        raise RunError(f"{path} cannot be read as a monitor file: {fault}.")
    return episodes


def salvage_monitor(path: Path) -> tuple[Episodes, str | None]:
    """All that can be read, and the first fault."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is over the limit of {_MOST_BYTES:,} bytes")
        table = _Table(decoded(path.read_bytes()))
    except (OSError, ValueError) as error:
        return Episodes({}, np.zeros((0, 3))), getattr(error, "strerror", None) or str(error)
    return Episodes(table.header(), table.rows()), table.fault


class _Table:
    def __init__(self, text: str) -> None:
        self.fault: str | None = None
        self._is_last_line_open = not text.endswith("\n")
        self._lines = io.StringIO(text).readlines()
        for index, line in enumerate(self._lines[:_MOST_LINES_ABOVE_COLUMNS]):
            with suppress(csv.Error):
                self._delimiter = csv.Sniffer().sniff(line[:1000], ",;\t|").delimiter
                self._names = [name.strip().lower() for name in self._cells(line)]
                if set(_COLUMNS) <= set(self._names):
                    self._above = index
                    break
        else:
            raise ValueError(f"none of its first {_MOST_LINES_ABOVE_COLUMNS} lines names the columns r, l and t")
        if twice := [name for name in _COLUMNS if self._names.count(name) > 1]:
            raise ValueError(f"line {self._above + 1} names the column {twice[0]} twice")
        self._places = [self._names.index(name) for name in _COLUMNS]

    def _cells(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self._delimiter))

    def _note(self, line: int, fault: object) -> None:
        self.fault = self.fault or f"in line {line}, {fault}"

    def header(self) -> dict[str, Any]:
        """A spreadsheet splits this line at its commas, quotes the pieces, and pads it."""
        for number, line in enumerate(self._lines[: self._above], 1):
            if not re.match(r"\W*#\s*\{", line):
                continue
            with suppress(csv.Error):
                for text in (line, ",".join(filter(str.strip, self._cells(line)))):
                    with suppress(ValueError, RecursionError):
                        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
            self._note(number, "what follows # is not JSON")
        return {}

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = itertools.islice(self._lines, self._above + 1, None)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        while True:
            number = self._above + 2 + reader.line_num
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                self._note(number, f"the quotes are damaged ({error})")
            else:
                if "".join(cells).strip():
                    yield number, cells

    def rows(self) -> np.ndarray:
        mark = _decimal_mark(
            cells[place].strip() for _, cells in self._records() for place in self._places if place < len(cells)
        )
        numbers = array("d")
        for number, cells in self._records():
            if number == len(self._lines) and self._is_last_line_open and self._is_cut_off(cells, numbers, mark):
                break
            try:
                numbers.extend(self._row(cells, mark))
            except ValueError as error:
                self._note(number, error)
        return np.array(numbers).reshape(-1, 3)

    def _row(self, cells: list[str], mark: str | None) -> list[float]:
        if "".join(cells[len(self._names) :]).strip() or len(cells) <= max(self._places):
            raise ValueError(f"there are {len(cells)} cells for {len(self._names)} columns")
        row = [_number(cells[place].strip(), self._names[place], mark) for place in self._places]
        if row[1] < 0 or row[1] % 1:
            raise ValueError(f"l is {cells[self._places[1]]!r}, which is not a number of steps")
        return row

    def _is_cut_off(self, cells: list[str], before: "array[float]", mark: str | None) -> bool:
        """For a last line without a line end. If it breaks off inside its time, that runs backwards."""
        if len(cells) <= max(self._places) or not cells[max(self._places)]:
            return True
        times = np.array(before[2::3])
        with suppress(ValueError):
            return bool(len(times) > 1 and (np.diff(times) >= 0).all() and self._row(cells, mark)[2] < times[-1])
        return False


def _plain(cell: str) -> str:
    """Without the minus sign and the fixed spaces between thousands that some locales write."""
    return cell if cell.isascii() else re.sub(r"[\xa0\u202f](?=\d{3})", "", cell.replace("\u2212", "-"))


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """As the first number that can be read in only one way has it."""
    for cell in map(_plain, cells):
        if (found := re.fullmatch(r"[-+\d.,]*([.,])\d+([eE].*)?", cell)) and not (
            _EITHER_MARK.fullmatch(cell) or cell.count(found[1]) > 1
        ):
            return found[1]
    return None


def _number(cell: str, column: str, mark: str | None) -> float:
    text = _plain(cell)
    if mark == ",":
        text = text.replace(".", "" if _GROUPED[","].fullmatch(text) else "?").replace(",", ".")
    elif "," in text and _GROUPED["."].fullmatch(text):
        if not mark:
            raise ValueError(f"the comma of {cell!r} may mark decimals or thousands. Save it with decimal points")
        text = text.replace(",", "")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        like = f" with the file's decimal mark {mark!r}" if mark and (set(".,") - {mark}) & set(cell) else ""
        raise ValueError(f"{column} is {repr(cell[:40]) if cell else 'empty'}, which is not a number{like}")
    return number
