"""What a column of labels means: categories, flags, or which rows belong together."""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfq.datasets.tables.numbers import LARGEST_WHOLE, NO, YES, as_flags
from tfq.datasets.tables.table import Labels, Table
from tfq.spaces.categories import GAPS, OTHER, Categories, Category
from tfq.utils.errors import UnfitData

MOST_CATEGORIES = 100_000

_WHOLE = re.compile(r"(0|-?[1-9]\d{0,99})([.,]0*)?|(0)E-\d+")
# A code such as 2E5 is text, whereas a program that writes a capital E gives the exponent a sign.
_FRACTION = re.compile(r"-?(0|[1-9]\d*)([.,]\d+)?((e[-+]?|E[-+])\d{1,3})?")


def require_filled(table: Table, labels: Labels) -> None:
    if labels.codes.min() < 0:
        raise table.error(int(labels.codes.argmin()), labels.name, "it is empty.")


def require_no_gaps(table: Table, labels: Labels, meaning: str) -> None:
    if (is_gap := _is_gap(labels)).any():
        row = labels.first_row(is_gap)
        raise table.error(
            row,
            labels.name,
            f"{labels.values[labels.codes[row]].as_py()!r} stands for a missing value, so it cannot be {meaning}. "
            "Fill it in or remove its rows, or rename it if it is meant.",
        )


def flags_of(table: Table, labels: Labels) -> np.ndarray:
    """An empty cell is false."""
    values = as_flags(labels.values)
    if (is_odd := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        row = labels.first_row(is_odd)
        cell = labels.values[labels.codes[row]].as_py()
        raise table.error(row, labels.name, f"{cell!r:.80} must be 1 or 0, {YES[0]} or {NO[0]}, {YES[1]} or {NO[1]}.")
    return np.append(values == 1, False)[labels.codes]


def without_gaps(labels: Labels) -> Labels:
    """Makes an empty cell of each that holds a word such as NULL."""
    is_kept = ~pc.is_in(labels.values, pa.array(GAPS)).to_numpy(zero_copy_only=False)
    if is_kept.all():
        return labels
    codes = np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1).astype(labels.codes.dtype)
    return labels._replace(values=labels.values.filter(is_kept), codes=codes[labels.codes])


def categories_of(table: Table, labels: Labels) -> tuple[Categories, np.ndarray]:
    """Returns the categories of an action, and each row's index among them, or -1 for an empty cell."""
    if not len(labels.values):
        raise UnfitData(f"{table.name}: the column {labels.name!r} is empty.")
    categories = Categories.of(values := _values_of(table, labels))
    return categories, np.append(Categories(values).places_in(categories), np.int32(-1))[labels.codes]


def observed_categories(table: Table, labels: Labels, takes_unknown: bool) -> tuple[Categories, np.ndarray]:
    """Returns the categories, among which a missing value is one more, and each row's index."""
    labels = without_gaps(labels) if table.reader > 1 else labels
    values: list[Any] = _values_of(table, labels)
    if labels.codes.min() < 0:
        # With NaN for the missing ones, numbers are served as floats, which would round a long id.
        is_long = any(isinstance(each, int) and abs(each) > LARGEST_WHOLE for each in values)
        values = [*(map(str, values) if is_long else values), None]
    has_both_switches = all(isinstance(each, bool) for each in values) and len(set(values)) == 2
    categories = Categories.of([*values, *[OTHER] * (takes_unknown and not has_both_switches)])
    return categories, Categories(values).places_in(categories)[labels.codes]


def _values_of(table: Table, labels: Labels) -> list[Category]:
    if len(labels.values) > MOST_CATEGORIES:
        raise UnfitData(
            f"{table.name}: the column {labels.name!r} has {len(labels.values):,} different values, and a category "
            f"takes from 1 to {MOST_CATEGORIES:,}."
        )
    values = None if labels.is_declared_text else _typed(labels.values.to_pylist(), table.mark)
    if values is None:
        values = _in_one_case(table, labels).to_pylist()
        _remark_on_lookalikes(table, labels)
    return values


def _typed(texts: list[str], mark: str) -> list[Category] | None:
    """Switches or numbers, if all are. Codes such as 007 are text, and so are versions such as 1.1 beside 1.10."""
    if all(text.lower() in ("true", "false") for text in texts):
        return [text.lower() == "true" for text in texts]
    if any(mark != found for text in texts for found in re.findall("[.,]", text)):
        return None
    if all(wholes := list(map(_WHOLE.fullmatch, texts))):
        integers = [int(found[1] or found[3]) for found in wholes if found]
        # No export has a type for larger ones, so their digits are text.
        return [*integers] if all(-(2**63) <= each < 2**63 for each in integers) else list(map(str, integers))
    if all(map(_FRACTION.fullmatch, texts)):
        exact = [Decimal(text.replace(",", ".")) for text in texts]
        numbers = list(map(float, exact))
        return [*numbers] if len(set(numbers)) == len(numbers) and all(map(_fits_a_float, exact)) else None
    return None


def _fits_a_float(number: Decimal) -> bool:
    """Whether a float prints as this number, in its shortest form or with as many digits."""
    printed = repr(float(number)), f"{float(number):.{len(number.as_tuple().digits) - 1}e}"
    return number in map(Decimal, printed)


def _in_one_case(table: Table, labels: Labels) -> pa.Array:
    """`Basic` beside `basic` is a slip more often than not, but only the user knows."""
    values, rule = pc.utf8_normalize(labels.values, "NFC"), table.options.letter_case
    lower = pc.utf8_lower(values)
    if rule:
        return lower if rule == "ignore" else values
    if pc.count_distinct(lower).as_py() == pc.count_distinct(values).as_py():
        return values
    seen: dict[str, str] = {}
    for code, (text, key) in enumerate(zip(values.to_pylist(), lower.to_pylist(), strict=True)):
        if seen.setdefault(key, text) != text:
            raise table.error(
                int((labels.codes == code).argmax()),
                labels.name,
                f"{text!r:.80} differs from an earlier {seen[key]!r:.80} only in letter case. Mend the file, or add "
                "read: {letter_case: ignore} or read: {letter_case: keep} to the columns file.",
            )
    raise AssertionError


def _is_gap(labels: Labels) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(labels.values), pc.utf8_lower(pa.array(GAPS))).to_numpy(zero_copy_only=False)


def _remark(table: Table, labels: Labels, is_meant: np.ndarray, remark: str) -> None:
    row = labels.first_row(is_meant)
    table.remarks.append(
        str(table.error(row, labels.name, f"{labels.values[labels.codes[row]].as_py()!r:.80} {remark}"))
    )


def _remark_on_lookalikes(table: Table, labels: Labels) -> None:
    """They stay apart, since a served policy is asked with the values as they stand."""
    values = pc.utf8_normalize(labels.values, "NFC")
    looks = pc.replace_substring_regex(pc.utf8_normalize(values, "NFKC"), r"[\s\p{C}]+|\.$", " ")
    if (looks := pc.utf8_trim_whitespace(looks)).equals(values):
        return
    keys, spellings = (each.dictionary_encode().indices.to_numpy() for each in (looks, values))
    earliest = np.unique(keys, return_index=True)[1][keys]
    if (differs := spellings != spellings[earliest]).any():
        earlier = labels.values[earliest[differs.argmax()]].as_py()
        _remark(table, labels, differs, f"looks like an earlier {earlier!r:.80}, but counts as another value.")


def episodes_of(table: Table, labels: Labels) -> np.ndarray:
    """Returns the rank of each row's episode by its name, which does not depend on the order of the rows."""
    require_filled(table, labels)
    _remark_on_lookalikes(table, labels)
    require_no_gaps(table, labels, "the name of an episode")
    names = pc.replace_substring_regex(_in_one_case(table, labels), r"^(\d+)[.,]0$", r"\1")
    # With their lengths first, numbers sort as numbers.
    by_length = pc.binary_length(names).to_numpy().astype(np.int64) * (len(names) + 1)
    return ranks(by_length + pc.rank(names, tiebreaker="dense").to_numpy().astype(np.int64))[labels.codes]


def ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1].astype(np.int32)
