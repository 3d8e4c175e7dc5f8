"""The keys of a user's class of settings. One that it declares again keeps its type and its meaning."""

import inspect
from typing import Any, get_type_hints

from pydantic import BaseModel

from tfq.utils.errors import UsageError


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("tfq.")


def inherited_types(kind: type[BaseModel]) -> dict[str, Any]:
    """Gives the type of each key that a class has from tfq's classes."""
    types: dict[str, Any] = {}
    for base in reversed(kind.__mro__[1:]):
        if is_built_in(base) and issubclass(base, BaseModel):
            hints = get_type_hints(base, include_extras=True)
            types |= {key: hints[key] for key in inspect.get_annotations(base) if key in base.model_fields}
    return types


def keys_of_tfq(kind: type[BaseModel]) -> set[str]:
    """Gives the keys that have tfq's meaning, which are all but those that a user's class has added."""
    owners = [each for each in kind.__mro__ if is_built_in(each) and issubclass(each, BaseModel)]
    return {key for owner in owners for key in owner.model_fields}


def require_free_names(kind: type[BaseModel]) -> None:
    """A key with the name of a property, a method or a constant would hide it, or be hidden by it."""
    taken = {name for base in kind.__mro__[1:] if is_built_in(base) for name in vars(base)}
    for key, annotation in inspect.get_annotations(kind).items():
        # An annotation may be text.
        if key in taken and "ClassVar" not in str(annotation):
            raise UsageError(
                f"{kind.__qualname__} has a setting {key}, a name that means something else to tfq. Rename it."
            )


def keep_inherited_types(kind: type[BaseModel]) -> None:
    """Runs before pydantic reads the class. As a plain `float`, `gamma` would take 5, and a rate no schedule."""
    if not is_built_in(kind):
        inherited = inherited_types(kind)
        kind.__annotations__ = {key: inherited.get(key, own) for key, own in inspect.get_annotations(kind).items()}
