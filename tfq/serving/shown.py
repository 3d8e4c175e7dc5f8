"""What the signatures show beside the action, in the environment's units."""

from typing import Any

import numpy as np

from tfq.core.actions import ActionSpec, BoxActions
from tfq.core.rollout import CHOICE
from tfq.nn.arrays import Array
from tfq.nn.distributions import ActionValues, Categorical


def details(distribution: Any, value: Array | None, reward_scale: float) -> dict[str, Array]:
    """The outputs of `inspect`."""
    shown = {} if value is None else {"value": value * reward_scale}
    if isinstance(distribution, ActionValues):
        shown["q_values"] = distribution.q_values * reward_scale
    if isinstance(distribution, Categorical):
        shown["probabilities"] = distribution.probabilities()
    # A signature needs an output, and a user's head may have none of these.
    return shown or {CHOICE: distribution.greedy()}


def served_log_prob(actions: ActionSpec, log_prob: Array) -> Array:
    """The caller sees the environment's units, so a density has to be in them too."""
    if isinstance(actions, BoxActions):
        half_range = actions.scaling[1]
        return log_prob - np.log(half_range[half_range > 0]).sum()
    return log_prob
