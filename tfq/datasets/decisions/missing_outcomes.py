"""What becomes of logged decisions that have no outcome."""

import math
from numbers import Real
from typing import Any, NamedTuple

from tfq.utils.errors import UsageError

_LARGEST_REWARD = 1e30


class MissingOutcomes(NamedTuple):
    reward: float | None  # that the user gives each
    is_kept: bool  # without that, whether those that are overdue stay in the log, with a flag


def missing_reward_of(given: Any) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Real) or not math.fabs(given) <= _LARGEST_REWARD:
        raise UsageError(f"missing_reward must be a finite number, not {given!r:.80}.")
    return float(given)
