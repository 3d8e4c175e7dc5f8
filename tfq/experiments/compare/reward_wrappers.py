"""Which of an environment's wrappers change its return, so that runs with and without them cannot be compared."""

import math
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym

from tfq.envs.checked_env import as_reward
from tfq.envs.constructor_errors import is_team
from tfq.envs.diagnostics.shared_state import MOST_STEPS, Trial, play_through
from tfq.envs.factory import EnvRecipe, WrapperEntry
from tfq.envs.turns import open_turn_based


class _Total(gym.Wrapper):
    total = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total += as_reward(result[1])
        return result


def reward_wrappers(recipe: EnvRecipe) -> list[WrapperEntry]:
    """Finds them by an episode of random play. One that only adds up the rewards of several steps is none."""
    totals: list[_Total] = []

    def counted(env: gym.Env) -> gym.Env:
        if is_team(env):
            return env
        totals.append(_Total(env))
        return totals[-1]

    wrappers = [counted, *(each for entry in recipe.wrappers for each in (entry, counted))]
    with closing(open_turn_based(replace(recipe, wrappers=wrappers))) as player:
        play_through(player, Trial(MOST_STEPS))
    return [
        entry
        for entry, inner, outer in zip(recipe.wrappers, totals, totals[1:], strict=False)
        if not math.isclose(inner.total, outer.total, rel_tol=1e-5, abs_tol=1e-9)
    ]
