"""Checks on what a Python caller passes, where the command line has click's."""

import math
import os
from collections.abc import Collection, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

from tfq.utils.errors import UsageError

MOST_RUNS = 10_000


class HasPath(Protocol):
    @property
    def path(self) -> Path: ...


Place = str | os.PathLike[str] | HasPath
"""A path, or what `tfq.train` returns."""


def path_of(place: Any, name: str) -> Path:
    path = place if isinstance(place, str | os.PathLike) else getattr(place, "path", None)
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{name} must be a path or a run, not a {type(place).__name__}.")
    return Path(path)


def as_turn_based(given: Sequence[Any], name: str) -> list[Any]:
    """For a function that takes its arguments one by one, or in a list."""
    items = [item for each in given for item in (each if isinstance(each, list | tuple) else [each])]
    if not items:
        raise UsageError(f"Give at least one {name}.")
    return items


def whole(value: Any, name: str, lowest: int = 1, highest: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        span = f"from {lowest}" + (f" to {highest:,}" if highest < math.inf else " up")
        raise UsageError(f"{name} must be a whole number {span}, not {value!r:.80}.")
    return int(value)


def require_one_of(value: Any, name: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be {' or '.join(choices)}, not {value!r:.80}.")
