"""Keeping the text of arguments out of an export, since any of it may be a password, an address or a path."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

WITHHELD = "<withheld>"


def withheld_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """An argument with text anywhere in it, even as a key, is withheld whole."""
    return {name: WITHHELD if _holds_text(value) else value for name, value in arguments.items()}


def withheld_wrappers(wrappers: Sequence[Any]) -> list[Any]:
    return [
        {name: withheld_arguments(arguments) for name, arguments in entry.items()} if isinstance(entry, dict) else entry
        for entry in wrappers
    ]


def withheld_phrase(played_on: str) -> str:
    """Ends a phrase such as `Shop with days=7, token='abc'` where its first text begins.

    A checkpoint holds it with long values cut short, so its quotes need not pair up, and nothing after one is safe.
    """
    return re.sub(r"""[\[({]*['"].*""", f"{WITHHELD} ...", played_on, flags=re.DOTALL)


def _holds_text(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_holds_text, [*value, *value.values()]))
    if isinstance(value, list | tuple):
        return any(map(_holds_text, value))
    return not (value is None or isinstance(value, Real))
