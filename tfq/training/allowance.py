"""The time limit of a command, and of a run in it."""

import re
import time
from dataclasses import dataclass, field

from tfq.utils.errors import UsageError

_UNITS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}
_PART = r"(\d+(?:\.\d+)?) *(sec|min|[smhd]) *"
_LEAST_SECONDS, _MOST_SECONDS = 1, 365 * 86_400


@dataclass(frozen=True)
class Allowance:
    """The wall time that a run may take from the monotonic time `began`, or None for as long as its steps take."""

    seconds: float | None = None
    began: float = field(default_factory=time.monotonic)


def seconds_in(given: object) -> float:
    """Reads `90s`, `2m`, `1h30m`, or a number of seconds."""
    text = str(given).strip().lower()
    text += "s" * bool(re.fullmatch(r"[\d.]+", text))
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise UsageError(f"--time takes a duration such as 90s, 2m or 1h, not {given!r:.80}.")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
        raise UsageError(f"--time must be from a second to a year, not {given!r:.80}.")
    return seconds
