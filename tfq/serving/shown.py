"""What the signatures show beside the action, in the environment's units."""

from typing import Any

import numpy as np

from tfq.core.actions import ActionSpec, MixedActions, box_side
from tfq.core.rollout import CHOICE
from tfq.nn.arrays import Array, namespace
from tfq.nn.distributions import ActionValues, Categorical, Mixed


def action_outputs(actions: ActionSpec, choice: Array) -> dict[str, Array]:
    """`action`, or one output for each leaf of a Dict or Tuple. Categories are still indices."""
    xp = namespace(choice)
    if not isinstance(actions, MixedActions):
        return by_leaf(actions, actions.to_env(choice, xp))
    picks, amounts = actions.split(choice)
    of_picks = by_leaf(actions, actions.discrete.to_env(xp.astype(picks, "int64"), xp))
    return of_picks | by_leaf(actions, actions.box.to_env(amounts, xp), actions.discrete.width)


def by_leaf(actions: ActionSpec, action: Array, start: int = 0) -> dict[str, Array]:
    """`action` may be only some columns, from `start` on."""
    if not actions.parts:
        return {"action": action}
    xp, outputs = namespace(action), {}
    for part in (each for each in actions.parts if start <= each.start < start + action.shape[1]):
        columns = xp.reshape(action[:, part.start - start : part.columns.stop - start], (-1, *part.shape))
        outputs[part.name] = xp.astype(columns, "int64") if part.is_whole else columns
    return outputs


def details(distribution: Any, value: Array | None, reward_scale: float) -> dict[str, Array]:
    """The outputs of `inspect`."""
    shown = {} if value is None else {"value": value * reward_scale}
    if isinstance(distribution, ActionValues):
        shown["q_values"] = distribution.q_values * reward_scale
    if isinstance(picks := distribution.picks if isinstance(distribution, Mixed) else distribution, Categorical):
        shown["probabilities"] = picks.probabilities()
    # A signature needs an output, and a user's head may have none of these.
    return shown or {CHOICE: distribution.greedy()}


def served_log_prob(actions: ActionSpec, log_prob: Array) -> Array:
    """The caller sees the environment's units, so a density has to be in them too."""
    if box := box_side(actions):
        half_range = box.scaling[1]
        return log_prob - np.log(half_range[half_range > 0]).sum()
    return log_prob
