"""One Gymnasium environment, with all that it gives checked."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium as gym

from tfq.core.action_spaces import describe_actions
from tfq.core.actions import discrete_side, for_env
from tfq.core.errors import RunError, TfqError, UnfitEnvironment
from tfq.core.observations import MASK, MaskSource, Observation
from tfq.core.rollout import Turn
from tfq.core.spec import EnvSpec
from tfq.envs.hazards import hazards_of
from tfq.envs.observer import MASK_METHOD, Observer
from tfq.envs.opened import Opened
from tfq.envs.recipe import EnvRecipe
from tfq.envs.step_values import as_flag, as_info, as_reward, why_not_five
from tfq.envs.surroundings import exited

Outcome = tuple[Observation, float, bool, bool, Mapping[str, Any]]
"""Observation, reward, terminated, truncated and info."""
Steps = tuple[Observation, Sequence[float], Sequence[bool], Sequence[bool], Sequence[Mapping[str, Any]]]
"""Every environment's `Outcome`. Only observations are arrays: for a few numbers, NumPy is the slow way."""
OpenEpisode = tuple[int, Any]
"""An episode's seed, and its actions so far."""
Arrival = tuple[Observation, float]
"""Where an episode's actions have led, and its return so far."""


def blamed(error: Exception, moment: str) -> Exception:
    """What to raise for an error from an environment. One from the user's own code keeps its traceback."""
    if isinstance(error, UnfitEnvironment):
        return error
    if isinstance(error, TfqError):
        return RunError(f"The environment failed at {moment}: {error}")
    error.add_note(f"The environment raised this at {moment}.")
    return error


class Player:
    """`watches` is as an `Observer` takes it. `opened` is the recipe's environment, if that has been made already."""

    turn: Turn | None = None

    def __init__(self, recipe: EnvRecipe, watches: bool = False, opened: Opened | None = None) -> None:
        self._opened = opened or Opened(recipe)
        self.env, self.surroundings = self._opened.env, self._opened.surroundings
        try:
            self.spec, self.hazards = self._inspect(recipe), hazards_of(recipe, self.env)
        except BaseException:
            self.close()
            raise
        self._observer = Observer(self.spec, recipe, watches, self._ask_mask)

    def _inspect(self, recipe: EnvRecipe) -> EnvSpec:
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(self.env, name, None), gym.Space):
                raise UnfitEnvironment(f"{recipe.name} needs an {name} from gymnasium.spaces.")
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        return self._describe(recipe)

    def _describe(self, recipe: EnvRecipe) -> EnvSpec:
        actions = describe_actions(self.action_space)
        source = self._find_mask() if discrete_side(actions) else None
        return EnvSpec.of(self.observation_space, actions, recipe.frame_stack, source, recipe.lists)

    def _find_mask(self) -> MaskSource | None:
        if holds_mask(self.observation_space):
            return "observation"
        info = {} if self.env.has_wrapper_attr(MASK_METHOD) else self._opened.reset(0)[1]
        # The attribute may have been set by that reset.
        return "method" if self.env.has_wrapper_attr(MASK_METHOD) else None if info.get(MASK) is None else "info"

    def _ask_mask(self) -> Any:
        with self.surroundings if self.surroundings.folder else nullcontext():
            mask = self.env.get_wrapper_attr(MASK_METHOD)
            return mask() if callable(mask) else mask

    @property
    def raw_observation(self) -> Any:
        return self._observer.raw

    def reset(self, seed: int) -> Outcome:
        observation, info = self._opened.reset(seed)
        return self._observer.begin(observation, info), 0.0, False, False, info

    def step(self, action: Any) -> Outcome:
        if self.spec.actions.parts:
            action = for_env(self.spec.actions, action)
        try:
            # Looking at the working folder would add a tenth to a fast step, so only one that has moved pays.
            if self.surroundings.folder:
                with self.surroundings:
                    result = self.env.step(action)
            else:
                result = self.env.step(action)
        except SystemExit as error:
            raise exited(error) from error
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise RunError(
                f"step() must return (observation, reward, terminated, truncated, info). {why_not_five(result)}"
            ) from None
        if type(reward) is not float or not math.isfinite(reward):
            reward = as_reward(reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = as_flag(terminated, "terminated"), as_flag(truncated, "truncated")
        if type(info) is not dict:
            info = as_info(info)
        return self._observer.see(observation, info, terminated, truncated), reward, terminated, truncated, info

    def replay(self, seed: int, actions: Sequence[Any]) -> Arrival | None:
        """Plays an episode's beginning again. None if it ends."""
        observation, total = self.reset(seed)[0], 0.0
        for action in actions:
            observation, reward, terminated, truncated, _ = self.step(action)
            total += reward
            if terminated or truncated:
                return None
        return observation, total

    def close(self) -> None:
        self._opened.close()


def holds_mask(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Dict) and MASK in space.spaces
