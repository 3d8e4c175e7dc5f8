"""A setting as data: its default, its description, its limit, and the conditions under which it has no effect."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, Field

from tfq.config.limits import AtMost, Limit

Values = Mapping[str, Any]
"""Settings by their keys. A user's algorithm adds keys of its own, so no type can list them."""


class Derived(NamedTuple):
    """A default that follows from the settings that are declared before it. `text` says how, for the reference."""

    text: str
    compute: Callable[[Values], object]


class Condition(NamedTuple):
    """A statement about a run's settings. `text` is a clause, such as "encoder is mlp"."""

    text: str
    holds: Callable[[Any], object]


Conditions = str | Condition | tuple[str | Condition, ...]
"""One or several. A bare key stands for the statement that this key is switched on."""


@dataclass(frozen=True)
class Declaration:
    """What tfq knows of a setting besides its type and its default."""

    description: str = ""
    derivation: str = ""
    limit: Limit | None = None
    needs: tuple[str, ...] = ()
    unless: tuple[str | Condition, ...] = ()


def setting(
    default: Any,
    description: str = "",
    *,
    most: int | Limit | None = None,
    needs: str | tuple[str, ...] = (),
    unless: Conditions = (),
) -> Any:
    """Declares a setting. A subclass that declares it again inherits whatever it does not say anew.

    `default` is a value, a `Derived`, or `...` for a key that must be given. `most` is the limit for a new run. The
    setting has an effect only while every key in `needs` is switched on, and nothing in `unless` holds.
    """
    is_derived = isinstance(default, Derived)
    field: Any = Field(default_factory=default.compute) if is_derived else Field(default)
    field.metadata.append(
        Declaration(
            description,
            default.text if is_derived else "",
            AtMost(most) if isinstance(most, int) else most,
            _several(needs),
            _several(unless),
        )
    )
    return field


def _several(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str | Condition) else given


@functools.cache
def declarations(kind: type[BaseModel]) -> dict[str, Declaration]:
    """Gathers what a class and its bases have declared of each key. Conditions add up, and the rest is overridden."""
    found = dict.fromkeys(kind.model_fields, Declaration())
    for owner in reversed(kind.__mro__):
        if not issubclass(owner, BaseModel):
            continue
        for key in found.keys() & inspect.get_annotations(owner).keys():
            own = next((each for each in owner.model_fields[key].metadata if isinstance(each, Declaration)), None)
            found[key] = _merged(found[key], own or Declaration())
        for keys, conditions in vars(owner).get("switches_off", {}).items():
            for key in keys:
                found[key] = replace(found[key], unless=found[key].unless + _several(conditions))
    return found


def _merged(inherited: Declaration, own: Declaration) -> Declaration:
    return Declaration(
        own.description or inherited.description,
        own.derivation,
        own.limit or inherited.limit,
        inherited.needs + own.needs,
        inherited.unless + own.unless,
    )


class _Switch(NamedTuple):
    """How a key of some type is switched off, and the words for both of its states."""

    off: object
    is_off: str
    is_on: str


def _switch(kind: type[BaseModel], key: str) -> _Switch:
    annotation = kind.model_fields[key].annotation
    if annotation is bool:
        return _Switch(False, "is off", "is on")
    if "none" in get_args(annotation):
        return _Switch("none", "is none", "is not none")
    if type(None) in get_args(annotation):
        return _Switch(None, "is not set", "is set")
    return _Switch(0, "is 0", "is above 0")


def is_on(settings: BaseModel, key: str) -> bool:
    """Whether a key has another value than the one that switches it off. So a `cost_limit` of 0 is on."""
    return bool(getattr(settings, key) != _switch(type(settings), key).off)


def conditions_against(kind: type[BaseModel], key: str) -> list[Condition]:
    """Lists the conditions under which `key` has no effect."""

    def state(other: str, on: bool) -> Condition:
        switch = _switch(kind, other)
        return Condition(f"{other} {switch.is_on if on else switch.is_off}", lambda given: is_on(given, other) == on)

    declared = declarations(kind)[key]
    unless = [state(each, on=True) if isinstance(each, str) else each for each in declared.unless]
    return [state(other, on=False) for other in declared.needs] + unless


def inactive_keys(settings: BaseModel) -> dict[str, str]:
    """Maps each key that has no effect in these settings to the first reason."""
    kind = type(settings)
    reasons: dict[str, str] = {}
    for key in kind.model_fields:
        for condition in conditions_against(kind, key):
            if condition.holds(settings):
                reasons.setdefault(key, condition.text)
    return reasons
