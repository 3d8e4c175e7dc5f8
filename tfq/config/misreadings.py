"""Where YAML makes a number, a switch or nothing of what may have been text: a code, a version, a country."""

import re
from decimal import Decimal
from typing import Any

# The settings whose values go to the user's own code, so that tfq cannot know which type is meant.
UNTYPED = ("env_kwargs", "eval_env_kwargs", "wrappers", "env_wrapper")

_USUAL_WORDS = ("on", "off", "yes", "no", "null", "None", "~", "")
_USUAL_FLOAT = re.compile(r"-?(0|[1-9]\d*)?(\.(0|\d*[1-9])?)?([eE][-+]\d{1,3})?")


def is_surprising(written: str, value: Any) -> bool:
    """Whether `written` is an unusual way to write `value`, so that its author may have meant the text."""
    if isinstance(value, str):
        return value != written
    if value is None or isinstance(value, bool):
        return written not in _USUAL_WORDS and written.lower() not in ("true", "false")
    if isinstance(value, int):
        return written != str(value)
    if _USUAL_FLOAT.fullmatch(written):
        return Decimal(written) != Decimal(repr(value))
    return written not in (".inf", "-.inf", ".nan")


def described(value: Any) -> str:
    if isinstance(value, str):
        return repr(value)
    if value is None or isinstance(value, bool):
        return "null" if value is None else f"the switch {str(value).lower()}"
    return f"the number {value!r}"
