"""The values of a table's category column. Inside tfq each is its index, and callers see it as it stands."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from tfq.utils.errors import RunError, suggestion

Category = str | bool | int | float

_DTYPES = {str: "string", bool: "bool", int: "int64", float: "float64"}
_SHOWN = 8


class Categories(tuple[Category, ...]):
    """Sorted, and all of one type."""

    @property
    def dtype(self) -> str:
        """As TensorFlow names it."""
        return _DTYPES[type(self[0])]

    @cached_property
    def array(self) -> np.ndarray:
        return np.array(self, numpy_dtype(self.dtype))

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return {value: code for code, value in enumerate(self)}

    def code(self, value: Any, label: str) -> int:
        if isinstance(value, np.ndarray | np.generic) and not value.ndim:
            value = value.item()
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, Category) and value in self._codes:
            return self._codes[value]
        hint = suggestion(value, map(str, self)) if isinstance(value, str) and self.dtype == "string" else ""
        raise RunError(f"{label} holds {value!r:.200}, which is none of its categories, {self}.{hint}".rstrip("."))

    def codes(self, values: Iterable[Any], label: str) -> np.ndarray:
        return np.array([self.code(value, label) for value in values], np.int64)

    def __str__(self) -> str:
        more = f" and {len(self) - _SHOWN:,} more" if len(self) > _SHOWN else ""
        return ", ".join(f"{value!r:.40}" for value in self[:_SHOWN]) + more


NONE = Categories()


def numpy_dtype(served: str) -> np.dtype:
    return np.dtype(object if served == "string" else served)
