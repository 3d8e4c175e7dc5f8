"""A layer is what one source says, such as a file or the command line. Each value remembers where it stood."""

from typing import Any, NamedTuple

from tfq.config.fields import Values
from tfq.utils.errors import UsageError


class Given(NamedTuple):
    value: Any
    place: str


Layer = dict[str, Given]


def layer_of(values: Values, place: str = "") -> Layer:
    return {key: Given(value, place) for key, value in values.items()}


def text_in(layer: Layer, key: str) -> str | None:
    if key not in layer:
        return None
    if not isinstance(layer[key].value, str):
        raise UsageError(located(layer[key].place, f"{key} must be text, not {layer[key].value!r}."))
    return layer[key].value


def located(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message
