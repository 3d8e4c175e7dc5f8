"""The user's transforms, between the rollout that was played and the one that the learner gets."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfq.core.actions import ActionSpec
from tfq.core.errors import UsageError
from tfq.core.rollout import CHOICE, Rollout
from tfq.envs.transforms import Transform, transformed


def as_learned(played: Rollout, transforms: Sequence[Transform], actions: ActionSpec) -> Rollout:
    """`played` stays as it is, whatever a transform does in place."""
    if not transforms:
        return played
    result = transformed(copy.deepcopy(played), transforms)
    before, after = _shapes(played), _shapes(result)
    for name in before | after:
        if before.get(name) != after.get(name):
            raise UsageError(f"A transform must keep the shape of {name}, {before.get(name)}, not {after.get(name)}.")
    if (result.truncated & ~played.truncated & ~result.terminated).any():
        raise UsageError("A transform cannot cut an episode off with truncated. Set terminated, or add a time limit.")
    if (result.real & ~played.real).any():
        raise UsageError("A transform cannot make the row of a final observation real: no step was taken from it.")
    # Only the changed ones, since a choice also holds what was clipped or rounded on its way to the environment.
    extras = played.extras | result.extras
    is_changed = (result.action != played.action).reshape(extras[CHOICE].shape) & result.real[..., None]
    if is_changed.any():
        if not actions.contains(result.action[is_changed.any(-1)]):
            raise UsageError("A transform has returned an action outside the action space.")
        choice = actions.to_choice(result.action).reshape(is_changed.shape)
        extras[CHOICE] = np.where(is_changed, choice, extras[CHOICE]).astype(extras[CHOICE].dtype)
    return replace(result, extras=extras)


def _shapes(rollout: Rollout) -> dict[str, tuple[int, ...]]:
    columns = {name: getattr(rollout, name) for name in ("action", "reward", "terminated", "truncated", "real")}
    columns |= {f"observation[{name!r}]": rows for name, rows in rollout.observation.items()}
    return {name: np.shape(rows) for name, rows in columns.items()}
