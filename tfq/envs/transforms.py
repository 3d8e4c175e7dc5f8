"""Changes to a rollout that only the learner sees. Episode logs are written before them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfq.envs.rollout import Rollout

Transform = Callable[[Rollout], Rollout]
LIVES = "lives"


def clip_rewards(rollout: Rollout) -> Rollout:
    return replace(rollout, reward=np.sign(rollout.reward))


def end_at_life_loss(rollout: Rollout) -> Rollout:
    lives = rollout.info[LIVES]
    return replace(rollout, terminated=rollout.terminated | (rollout.real & (lives[1:] < lives[:-1])))
