"""The values of a table's category column. Inside tfq each is its index, and callers see it as it stands."""

import itertools
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from tfq.utils.errors import RunError, suggestion

Category = str | bool | int | float

OTHER = "(any other)"
"""The last category of a column that takes values which training never saw."""
GAPS = ("", "NULL", "Null", "null", "\\N", "NaN", "NAN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>")
"""What databases, R and spreadsheets write for an empty cell. `none` is too often meant."""
REFUSED = -1
"""The code of a value that a column does not take."""

_DTYPES = {str: "string", bool: "bool", int: "int64", float: "float64"}
_SHOWN = 8
# Among more, the search for a near miss would hold a server up.
_MOST_SUGGESTED = 1000


class Categories(tuple[Category | None, ...]):
    """Sorted values of one type. After them come None if a value may be missing, and `OTHER` if it may be new."""

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        distinct = set(values)
        return cls([*sorted(distinct - {None, OTHER}), *(each for each in (None, OTHER) if each in distinct)])

    @cached_property
    def known(self) -> tuple[Any, ...]:
        """The values themselves."""
        return tuple(each for each in self if each not in (None, OTHER))

    @cached_property
    def missing_code(self) -> int:
        """A policy of tfq 0.1 has a word such as NULL as a category like any other."""
        return next((code for code, each in enumerate(self) if each is None or each in GAPS), REFUSED)

    @property
    def other_code(self) -> int:
        return len(self) - 1 if self[-1:] == (OTHER,) else REFUSED

    @cached_property
    def dtype(self) -> str:
        """As TensorFlow names it. Among numbers and switches, only a float can be missing."""
        dtype = _DTYPES[type(self.known[0])] if self.known else "string"
        return "float64" if dtype != "string" and None in self else dtype

    @cached_property
    def array(self) -> np.ndarray:
        """For each category, a value that an export takes for it."""
        stand_ins: dict[Any, Any] = {None: ""}
        if self.dtype != "string":
            stand_ins = {None: math.nan, OTHER: next(each for each in itertools.count() if each not in self.lookup)}
        return np.array([stand_ins.get(each, each) for each in self], numpy_dtype(self.dtype))

    @cached_property
    def lookup(self) -> dict[Any, int]:
        """The code of each value, and of each spelling of a missing text. Any other but NaN has `other_code`."""
        gaps = dict.fromkeys(GAPS, self.missing_code) if self.dtype == "string" else {}
        return gaps | {value: code for code, value in enumerate(self.known)}

    def find(self, value: Any) -> int:
        """Returns the code of a value, or `REFUSED`."""
        value = plain_value(value)
        if isinstance(value, Category) and value in self.lookup:
            return self.lookup[value]
        if is_missing(value):
            return self.missing_code
        # The text "10" is a slip, and no new value, where the categories are numbers.
        is_alike = isinstance(value, Category) and isinstance(value, str) == (self.dtype == "string")
        return self.other_code if is_alike else REFUSED

    def code(self, value: Any, label: str) -> int:
        if (code := self.find(value)) == REFUSED:
            raise RunError(self.refusal(value, label))
        return code

    def refusal(self, value: Any, label: str, where: str = "") -> str:
        value = plain_value(value)
        is_text = isinstance(value, str) and self.dtype == "string"
        hint = suggestion(value, self.known) if is_text and len(self) <= _MOST_SUGGESTED else ""
        shown = "a missing value" if is_missing(value) else f"{value!r:.200}"
        return f"{label} holds {shown}, which is none of its categories, {self}{where}.{hint}".rstrip(".")

    def codes(self, values: Iterable[Any], label: str) -> np.ndarray:
        return np.array([self.code(value, label) for value in values], np.int64)

    def places_in(self, other: "Categories") -> np.ndarray:
        """Returns the code that each of these has among others, or `REFUSED`."""
        codes = {value: code for code, value in enumerate(other)}
        return np.array([codes.get(value, REFUSED) for value in self], np.int32)

    def __str__(self) -> str:
        more = f" and {len(self) - _SHOWN:,} more" if len(self) > _SHOWN else ""
        return ", ".join(OTHER if value == OTHER else f"{value!r:.40}" for value in self[:_SHOWN]) + more


NONE = Categories()


def plain_value(value: Any) -> Any:
    """Unwraps what NumPy or TensorFlow has made of a Python value."""
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def is_missing(value: Any) -> bool:
    """Knows pandas's own marks by their names, since a machine that only plays may lack pandas."""
    if isinstance(value := plain_value(value), str):
        return value in GAPS
    return value is None or (isinstance(value, float) and math.isnan(value)) or str(value) in ("<NA>", "NaT")


def numpy_dtype(served: str) -> np.dtype:
    return np.dtype(object if served == "string" else served)
