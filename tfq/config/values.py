"""The kinds of value that a setting can have, and the ways in which people write them."""

import math
import re
from numbers import Integral, Real
from os import PathLike
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

_LINEAR = "lin_"
THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")


class PerhapsThousands(float):
    """A number such as 5.000, which much of the world writes for five thousand."""


def number(value: Any) -> float:
    if isinstance(value, str):
        if re.fullmatch(r"[-+]?[\d,.]*\d,\d[\d,.]*(e[-+]?\d+)?", value.strip(), re.IGNORECASE):
            raise ValueError("must be written without a comma, as in 0.99 or 100_000")
        try:
            value = float(value)
        except ValueError:
            raise ValueError("must be a number") from None
    if isinstance(value, bool) or not isinstance(value, Real) or not abs(value) < 1e300:  # type: ignore[operator]
        raise ValueError("must be a finite number")
    return float(value)


def whole_number(value: Any) -> int:
    amount = number(value)
    if isinstance(value, PerhapsThousands) or (isinstance(value, str) and THOUSANDS.fullmatch(value)):
        raise ValueError(f"could mean {amount:.0f} or {amount:.0f}_000, so write one of those")
    if not amount.is_integer():
        raise ValueError("must be a whole number")
    if abs(amount) >= 2**63:
        raise ValueError("is too large")
    return int(value) if isinstance(value, Integral) else int(amount)


def _schedule(value: Any) -> float | str:
    is_linear = isinstance(value, str) and value.startswith(_LINEAR)
    start = number(value.removeprefix(_LINEAR) if is_linear else value)
    if start <= 0:
        raise ValueError("must be greater than 0")
    return value if is_linear else start


def scheduled(schedule: float | str, progress: Any) -> Any:
    """A constant, or `lin_X`, which falls from X to 0 as `progress` goes from 0 to 1."""
    return float(schedule.removeprefix(_LINEAR)) * (1 - progress) if isinstance(schedule, str) else schedule


def _temperature(value: Any) -> float | str:
    if value == "auto":
        return "auto"
    is_start = isinstance(value, str) and value.startswith("auto_")
    amount = number(value.removeprefix("auto_") if is_start else value)
    if amount < 0 or (is_start and amount == 0):
        raise ValueError("must be auto, auto_X with X above 0, or a number from 0 up")
    return value if is_start else amount


def _widths(value: Any) -> list[int]:
    if not isinstance(value, list | tuple):
        raise ValueError("must be a list of layer widths, such as [64, 64]")
    widths = [whole_number(width) for width in value]
    if min(widths, default=1) < 1:
        raise ValueError("must hold widths of at least 1")
    return widths


def _architecture(value: Any) -> list[int] | dict[str, list[int]]:
    return {str(key): _widths(part) for key, part in value.items()} if isinstance(value, dict) else _widths(value)


def _plain(value: Any) -> Any:
    """The value as it will come back from `config.yaml`, so that a resumed run sees what the first one saw."""
    if isinstance(value, dict) and all(isinstance(key, str | int | float) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(_plain(item) for item in value)
    if isinstance(value, str | PathLike):
        return str(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Real) and not math.isnan(value):
        return int(value) if isinstance(value, Integral) else float(value)
    raise ValueError(
        "can hold only text, numbers, switches, lists, tuples and mappings. For more, pass a function as env"
    )


def wrapper_list(value: Any) -> list[Any]:
    entries = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
    for entry in entries:
        has_arguments = isinstance(entry, dict) and len(entry) == 1 and isinstance(next(iter(entry.values())), dict)
        if not (isinstance(entry, str) or has_arguments):
            raise ValueError("must list wrappers as module:Class, or as {module:Class: {argument: value}}")
    return _plain(entries)


def _word(value: Any) -> Any:
    return "none" if value is None or value is False else value.lower() if isinstance(value, str) else value


Word = BeforeValidator(_word)
Integer = Annotated[int, BeforeValidator(whole_number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(whole_number)]
Size = Annotated[int, Field(ge=1), BeforeValidator(whole_number)]
Number = Annotated[float, BeforeValidator(number)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(number)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(number)]
Rate = Annotated[float, Field(gt=0, le=1), BeforeValidator(number)]
Schedule = Annotated[float | str, PlainValidator(_schedule)]
Temperature = Annotated[float | str, PlainValidator(_temperature)]
Architecture = Annotated[list[int] | dict[str, list[int]], PlainValidator(_architecture)]
Kwargs = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else _plain(value))]
Wrappers = Annotated[list[Any], BeforeValidator(wrapper_list)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
