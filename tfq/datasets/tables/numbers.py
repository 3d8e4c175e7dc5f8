"""Numbers as people write them: with either decimal mark, with grouped thousands, or as an amount of money."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfq.datasets.tables.csv import has_byte
from tfq.datasets.tables.dialect import GROUPING, TYPOGRAPHY, number_pattern
from tfq.spaces.categories import GAPS

# Up to here, float64 holds every whole number.
LARGEST_WHOLE = 2**53
YES, NO = ("true", "yes", "y", "t"), ("false", "no", "n", "f")
MISSING = (*map(str.lower, GAPS), "none")
_TIDYING = (
    *TYPOGRAPHY.items(),
    (r'^\s+"(.*)"\s*$', r"\1"),
    (r"^\s+|\s+$", ""),
    (r"^([-+(]?)[$€£¥] ?| ?[$€£¥](\)?)$", r"\1\2"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([\d.,' ]+)-$", r"-\1"),
)


class AmbiguousNumber(NamedTuple):
    """A cell such as 1,234, which has a value under either mark."""

    row: int
    column: int
    text: str


def is_text(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _fits(cells: pa.Array, mark: str) -> np.ndarray:
    return _flags(pc.match_substring_regex(cells, number_pattern(mark)))


def _flags(answers: pa.Array) -> np.ndarray:
    return answers.fill_null(False).to_numpy(zero_copy_only=False)


def _tidied(cells: pa.Array) -> pa.Array:
    if _flags(pc.match_substring_regex(cells, r"[^-+\w.,]|\d-$")).any():
        for pattern, replacement in _TIDYING:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def decimal_mark(batches: Iterable[list[pa.Array]], separator: str) -> str | AmbiguousNumber:
    """The first cell that only one mark can read decides for the whole file."""
    doubt, before = None, 0
    for batch in batches:
        for index, column in enumerate(batch):
            if not (is_text(column) and has_byte(column := column.cast(pa.string()), b".,")):
                continue
            point, comma = _fits(cells := _tidied(column), "."), _fits(cells, ",")
            if (point != comma).any():
                return "." if (point > comma).sum() >= (comma > point).sum() else ","
            # Semicolons are a sign of a country in which 1.234 is over a thousand.
            has_mark = _flags(pc.match_substring_regex(cells, "[.,]" if separator == ";" else ","))
            for row in np.flatnonzero(point & has_mark)[:1]:
                doubt = doubt or AmbiguousNumber(before + int(row), index, column[row].as_py())
        before += len(batch[0])
    return doubt or "."


def as_numbers(column: pa.Array, mark: str) -> np.ndarray:
    """Returns float64, with NaN for an empty cell, and infinity for one that holds no number."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type):
        column = as_written(column)
    if is_text(column) and mark == ",":
        return _from_text(column.cast(pa.string()), mark)
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return _from_text(column.cast(pa.string()), mark)
    except pa.ArrowNotImplementedError:
        return np.full(len(column), np.inf)


def as_written(column: pa.Array) -> pa.Array:
    """Decimals or float32 as the float64 that is nearest to their digits. A cast would miss 19.99 from either."""
    is_narrow = pa.types.is_decimal(column.type) or pa.types.is_float32(column.type)
    return column.cast(pa.string()).cast(pa.float64()) if is_narrow else column


def as_flags(texts: pa.Array) -> np.ndarray:
    return _from_text(pc.replace_substring(texts, ",", "."), ".", is_flag=True)


def _from_text(column: pa.Array, mark: str, is_flag: bool = False) -> np.ndarray:
    fits, result = _fits(cells := _tidied(column), mark), np.full(len(column), np.inf)
    digits = pc.replace_substring(pc.replace_substring_regex(cells.filter(fits), GROUPING[mark], ""), ",", ".")
    if has_byte(digits, b"%"):
        # Moving the exponent is exact, where dividing by 100 would round again.
        digits = pc.replace_substring_regex(digits, r"^([^eE]*)%$", r"\1e-2")
    result[fits] = digits.cast(pa.float64()).to_numpy()
    words = pc.utf8_lower(cells.filter(~fits).fill_null(""))
    meanings = [_flags(pc.is_in(words, pa.array(each))) for each in (YES, NO, MISSING)]
    # Beside amounts, an N or a T is a remark, and no flag.
    yes, no = (1, 0) if is_flag or np.isin(result[fits], (0, 1)).all() else (np.inf, np.inf)
    result[~fits] = np.select(meanings, [yes, no, np.nan], np.inf)
    return result
