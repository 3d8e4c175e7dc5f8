"""The kinds of value that a setting can have, and the ways in which people write them."""

import math
import os
import re
from contextlib import suppress
from numbers import Integral, Real
from os import PathLike
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator

from tfq.envs.factory import WRAPPER_FORMS
from tfq.envs.imports import import_callable
from tfq.envs.instances import named_env
from tfq.envs.isolation.surroundings import own_copy
from tfq.utils.errors import RunError, UsageError
from tfq.utils.references import Named, is_placeholder, is_users_code, label_of, named, placeholder

ENCODERS = ("auto", "mlp", "tiny", "small", "nature", "impala")
_LINEAR = "lin_"
_REFERENCE = re.compile(r"[^\W\d][\w.]*:[\w.]+")
_COUNTS_UPDATES = "a Keras LearningRateSchedule, which counts updates. Give a function of progress, from 0 to 1"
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
    if isinstance(value, np.floating):
        # The bound below would overflow a float32.
        value = float(value)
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


def schedule_of(value: Any) -> float | str:
    if _counts_updates(value):
        raise ValueError(f"cannot be {_COUNTS_UPDATES}")
    if callable(value) or is_placeholder(value) or (isinstance(value, str) and _REFERENCE.fullmatch(value)):
        return named(value)
    is_linear = isinstance(value, str) and value.startswith(_LINEAR)
    start = number(value.removeprefix(_LINEAR) if is_linear else value)
    if start <= 0:
        raise ValueError("must be greater than 0")
    return value if is_linear else start


def _counts_updates(schedule: Any) -> bool:
    return any(kind.__name__ == "LearningRateSchedule" for kind in type(schedule).__mro__)


def scheduled(schedule: float | str, progress: Any) -> Any:
    """A constant, `lin_X`, which falls from X to 0 as `progress` goes from 0 to 1, or the user's function of it."""
    if not isinstance(schedule, str):
        return schedule
    if not is_users_code(schedule):
        return float(schedule.removeprefix(_LINEAR)) * (1 - progress)
    if _counts_updates(function := import_callable(schedule)):
        raise UsageError(f"{schedule} is {_COUNTS_UPDATES}.")
    # The last block may overshoot the run's steps.
    result = function(progress := min(progress, 1.0))
    with suppress(TypeError, ValueError):
        if (amount := np.asarray(result)).dtype.kind in "fiu" and 0 <= amount.item() < math.inf:
            return float(amount.item())
    raise RunError(
        f"The schedule {schedule} gave {result!r:.80} at progress {progress:g}. It must give a finite number from 0 up."
    )


def _code(value: Any) -> str:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError("must be a name or a class")
    return named(value)


def _env(value: Any) -> str:
    if value is None or isinstance(value, Real | list | dict):
        raise ValueError("must be an environment's name")
    return named_env(value)


def _place(value: Any) -> str | None:
    """A path that exists is made absolute, so that the run can be resumed from any folder."""
    if isinstance(value, Named) or not isinstance(value, str | PathLike):
        return value if isinstance(value, Named) else None
    if not (text := os.fspath(value)):
        raise ValueError("must not be empty")
    return os.path.abspath(text) if os.path.exists(text) else text


def named_data(value: Any) -> str:
    if hasattr(type(value), "collect_schema") and hasattr(type(value), "collect"):
        # A Polars LazyFrame is run once, since its rows may come in another order each time.
        value = value.collect()
    if hasattr(value, "columns") and hasattr(value, "__len__"):
        return Named(placeholder("frame"), value)
    if (place := _place(value)) is None:
        raise ValueError("must be a path, the id of a Minari data set, or a pandas or Polars frame")
    return place


def table_named(value: Any, argument: str) -> str:
    """For a function's argument. A path stays as it was typed."""
    try:
        return value if isinstance(value, str) else named_data(value)
    except ValueError as error:
        raise UsageError(f"{argument} {error}.") from None


def named_source(value: Any) -> str:
    if place := _place(value) or _place(getattr(value, "path", None)):
        return place
    if not (callable(value) or hasattr(value, "act_batch")):
        raise ValueError("must be a run, an export, a server's address, a loaded policy or a rule")
    return named(value)


def named_encoder(value: Any) -> str:
    if not (callable(value) or (isinstance(value, str) and (value in ENCODERS or is_users_code(value)))):
        raise ValueError(f"must be {', '.join(ENCODERS)} or module:function, or from Python a Keras layer")
    return named(value)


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
    return [_wrapper(entry) for entry in entries]


def _wrapper(entry: Any) -> Any:
    wrapper, arguments = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, {})
    if not ((isinstance(wrapper, str) or callable(wrapper)) and isinstance(arguments, dict)):
        raise ValueError(WRAPPER_FORMS)
    if wrapper is entry:
        return named(wrapper)
    try:
        return {named(wrapper): _plain(arguments)}
    except ValueError:
        if isinstance(wrapper, str):
            raise
    # No file can hold these arguments, so they stay with the object.
    return Named(placeholder(f"{label_of(wrapper)} with arguments"), lambda env: wrapper(env, **own_copy(arguments)))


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
Schedule = Annotated[float | str, PlainValidator(schedule_of)]
Algo = Annotated[str, PlainValidator(_code)]
Env = Annotated[str, PlainValidator(_env)]
Data = Annotated[str, PlainValidator(named_data)]
Source = Annotated[str, PlainValidator(named_source)]
Encoder = Annotated[str, PlainValidator(named_encoder)]
Key = Annotated[str, Field(min_length=1)]
Temperature = Annotated[float | str, PlainValidator(_temperature)]
Architecture = Annotated[list[int] | dict[str, list[int]], PlainValidator(_architecture)]
Kwargs = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else _plain(value))]
Wrappers = Annotated[list[Any], BeforeValidator(wrapper_list)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
