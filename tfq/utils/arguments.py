"""The types of the public functions' arguments, which pydantic checks. The command line has click's."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, ParamSpec, Protocol, TypeVar, get_args

import numpy as np
from annotated_types import Interval

from tfq.utils.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


class Expected(NamedTuple):
    """Marks a type as one to check. Its words complete "NAME must be"."""

    words: str


Count = Annotated[int, Interval(ge=1), Expected("a whole number from 1 up")]
Seed = Annotated[int, Interval(ge=0), Expected("a whole number from 0 up")]
Port = Annotated[int, Interval(ge=0, le=65_535), Expected("a whole number from 0 to 65,535")]
Share = Annotated[float, Interval(ge=0, le=1), Expected("from 0 to 1")]
Switch = Annotated[bool, Expected("True or False")]


def check_argument(value: Any, name: str, kind: Any) -> Any:
    """Returns the value, with a NumPy scalar as Python's, if it is of `kind`, a type with an `Expected`."""
    value = value.item() if isinstance(value, np.generic) else value
    try:
        return _adapter(kind).validate_python(value, strict=True)
    except ValueError:
        raise UsageError(f"{name} must be {_expected(kind)}, not {value!r:.80}.") from None


@functools.cache
def _adapter(kind: Any) -> Any:
    # Only here, so that a worker or a policy that checks nothing does not wait for it.
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _expected(kind: Any) -> str | None:
    """Finds the words of an `Expected` in a type, which may be optional."""
    if isinstance(kind, Expected):
        return kind.words
    return next(filter(None, map(_expected, get_args(kind))), None)


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function check each keyword argument whose type has an `Expected`."""
    parameters = inspect.signature(function).parameters
    kinds = {name: each.annotation for name, each in parameters.items() if _expected(each.annotation)}

    @functools.wraps(function)
    def with_checks(*args: P.args, **kwargs: P.kwargs) -> T:
        for name, value in kwargs.items():
            if name in kinds and value is not parameters[name].default:
                kwargs[name] = check_argument(value, name, kinds[name])
        return function(*args, **kwargs)

    return with_checks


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


def flattened(given: Sequence[Any], name: str) -> list[Any]:
    """Returns the items of a function that takes its arguments one by one, or in a list."""
    items = [item for each in given for item in (each if isinstance(each, list | tuple) else [each])]
    if not items:
        raise UsageError(f"Give at least one {name}.")
    return items
