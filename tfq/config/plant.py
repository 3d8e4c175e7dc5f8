"""The kinds of value that the settings for a plant take."""

from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from tfq.config.types import number, whole_number

MOST_DELAY = 10_000


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _ranges(value: Any) -> dict[str, list[float]]:
    if value is None:
        return {}
    if not (isinstance(value, Mapping) and all(_is_list(ends) and len(ends) == 2 for ends in value.values())):
        raise ValueError("must give each argument its lowest and highest value, as in {mass: [0.8, 1.2]}")
    ranges = {
        str(name): [whole_number(end) if isinstance(end, Integral) else number(end) for end in ends]
        for name, ends in value.items()
    }
    for name, (low, high) in ranges.items():
        if low > high:
            raise ValueError(f"must give the lowest value of {name} first")
    return ranges


def _amounts(value: Any) -> Any:
    """Returns a number from 0 up, or lists of them in the shape of an array."""
    if not _is_list(value):
        if (amount := number(value)) < 0:
            raise ValueError("must not be negative")
        return amount
    amounts = [_amounts(each) for each in value]
    if len({np.shape(each) for each in amounts}) != 1:
        raise ValueError("must be a number, or a list with one for each element")
    return amounts


def _noise(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _amounts(each) for key, each in value.items()}
    return None if value is None else _amounts(value)


def _delay(value: Any) -> int | list[int]:
    ends = [whole_number(end) for end in (value if _is_list(value) else [value, value])]
    if len(ends) != 2 or not 0 <= ends[0] <= ends[1] <= MOST_DELAY:
        raise ValueError(f"must be a number of steps from 0 to {MOST_DELAY:,}, or a range of them such as [0, 2]")
    return ends if ends[0] < ends[1] else ends[0]


def _rates(value: Any) -> Any:
    if value is None:
        return None
    if not np.all(rates := _amounts(value)):
        raise ValueError("must be greater than 0")
    return rates


Ranges = Annotated[dict[str, list[float]], PlainValidator(_ranges)]
Noise = Annotated[float | list[Any] | dict[str, Any] | None, PlainValidator(_noise)]
Amounts = Annotated[float | list[Any], PlainValidator(_amounts)]
Rates = Annotated[float | list[Any] | None, PlainValidator(_rates)]
Delay = Annotated[int | list[int], PlainValidator(_delay)]
