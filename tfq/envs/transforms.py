"""Changes to a rollout that only the learner sees. Episode logs are written before them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tfq.spaces.rollout import Rollout
from tfq.utils.errors import RunError, UsageError

Transform = Callable[[Rollout], Rollout]
LIVES = "lives"


def transformed(rollout: Rollout, transforms: Sequence[Transform]) -> Rollout:
    for transform in transforms:
        rollout = transform(rollout)
        if not isinstance(rollout, Rollout):
            raise UsageError(f"The transform {transform!r} must return a Rollout.")
    return rollout


def clip_rewards(rollout: Rollout) -> Rollout:
    return replace(rollout, reward=np.sign(rollout.reward))


def end_at_life_loss(rollout: Rollout) -> Rollout:
    lives = rollout.info[LIVES]
    if np.isnan(lives[1:][rollout.real]).any():
        raise RunError(f'terminal_on_life_loss needs info["{LIVES}"] from every step of the environment.')
    return replace(rollout, terminated=rollout.terminated | (rollout.real & (lives[1:] < lives[:-1])))
