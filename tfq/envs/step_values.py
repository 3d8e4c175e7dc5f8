"""What a step gives beside its observation, in whichever type the environment has it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfq.core.errors import RunError


def why_not_five(result: Any) -> str:
    """What to add when `step` has not returned the five values that it must."""
    if not isinstance(result, tuple | list):
        return f"It returned {result!r:.80}"
    if len(result) == 4:
        return "The old gym API had four values"
    if len(result) == 6:
        return 'It returned six values. A cost goes into info, as info["cost"], where cost_limit finds it'
    return f"It returned {len(result)} values"


def as_reward(value: Any) -> float:
    reward = float(value) if isinstance(value, float | int | np.floating) else _one_number(value, "the reward")
    if not math.isfinite(reward):
        raise RunError(f"the reward is {reward}")
    return reward


def _one_number(value: Any, what: str) -> float:
    """From a scalar of any library, or from an array or a list of any depth that holds a single number."""
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        raise RunError(f"{what} must be one number, not {value!r:.80}") from None


def as_flag(value: Any, name: str) -> bool:
    return bool(value) if isinstance(value, bool | np.bool_ | None) else bool(_one_number(value, name))


def as_info(info: Any) -> dict[str, Any]:
    if not (isinstance(info, Mapping | None) or (isinstance(info, list | tuple | str) and not info)):
        raise RunError(f"info must be a dict, not {info!r:.80}")
    return dict(info or {})
