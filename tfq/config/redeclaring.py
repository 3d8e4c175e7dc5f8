"""A key that a user's class declares again gets another default, and keeps its type and its meaning."""

import inspect
from typing import Any, get_type_hints

from pydantic import BaseModel


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("tfq.")


def inherited_types(kind: type[BaseModel]) -> dict[str, Any]:
    """Of the keys that it has from tfq's classes."""
    types: dict[str, Any] = {}
    for base in reversed(kind.__mro__[1:]):
        if is_built_in(base) and issubclass(base, BaseModel):
            hints = get_type_hints(base, include_extras=True)
            types |= {key: hints[key] for key in inspect.get_annotations(base) if key in base.model_fields}
    return types


def keep_inherited_types(kind: type[BaseModel]) -> None:
    """Before pydantic reads the class. As a plain `float`, `gamma` would take 5, and `learning_rate` no schedule."""
    if not is_built_in(kind):
        inherited = inherited_types(kind)
        kind.__annotations__ = {key: inherited.get(key, own) for key, own in inspect.get_annotations(kind).items()}
