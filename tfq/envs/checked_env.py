"""One Gymnasium environment, with all that it gives checked."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.diagnostics.hazards import hazards_of
from tfq.envs.factory import EnvRecipe
from tfq.envs.infos import Infos
from tfq.envs.isolation.surroundings import exited
from tfq.envs.lifetime import OpenedEnv
from tfq.envs.observer import MASK_METHOD, Observer
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.actions import for_env
from tfq.spaces.observations import MASK, MaskSource, Observation
from tfq.spaces.rollout import Turn
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, TfqError, UnfitEnvironment

Outcome = tuple[Observation, float, bool, bool, Mapping[str, Any]]
"""Observation, reward, terminated, truncated and info."""
Column = Sequence[Any] | np.ndarray
"""A number or a flag for each copy. Ordinary copies give a tuple, since NumPy is the slow way for a few numbers."""
Steps = tuple[Observation, Column, Column, Column, Infos]
"""Every environment's `Outcome`."""
OpenEpisode = tuple[int, Any]
"""An episode's seed, and its actions so far."""
Arrival = tuple[Observation, float]
"""Where an episode's actions have led, and its return so far."""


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
    """Takes a scalar of any library, or an array or a list of any depth that holds a single number."""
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


def blamed(error: Exception, moment: str) -> Exception:
    """What to raise for an error from an environment. One from the user's own code keeps its traceback."""
    if isinstance(error, UnfitEnvironment):
        return error
    if isinstance(error, TfqError):
        return RunError(f"The environment failed at {moment}: {error}")
    error.add_note(f"The environment raised this at {moment}.")
    return error


class CheckedEnv:
    """One environment, whose spaces and steps are checked and whose observations are flat arrays by input name.

    `watches` is as an `Observer` takes it. `opened` is the recipe's environment, if that has been made already.
    """

    turn: Turn | None = None
    takes_peers = True

    def __init__(self, recipe: EnvRecipe, watches: bool = False, opened: OpenedEnv | None = None) -> None:
        self.recipe, self.opened = recipe, opened or OpenedEnv(recipe)
        self.peers: list[CheckedEnv] = []  # further copies, which play episodes beside it and close with it
        self.env, self.surroundings = self.opened.env, self.opened.surroundings
        try:
            self.spec, self.hazards = self._inspect(recipe), hazards_of(recipe, self.env)
        except BaseException:
            self.close()
            raise
        self._observer = Observer(self.spec, recipe, watches, self._ask_mask)
        self._has_parts = bool(self.spec.actions.parts)

    def _inspect(self, recipe: EnvRecipe) -> EnvSpec:
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(self.env, name, None), gym.Space):
                raise UnfitEnvironment(f"{recipe.name} needs an {name} from gymnasium.spaces.")
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        return self._describe(recipe)

    def _describe(self, recipe: EnvRecipe) -> EnvSpec:
        actions = describe_actions(self.action_space)
        source = self._find_mask() if actions.discrete else None
        return EnvSpec.of(self.observation_space, actions, recipe.frame_stack, source, recipe.lists)

    def _find_mask(self) -> MaskSource | None:
        if holds_mask(self.observation_space):
            return "observation"
        info = {} if self.env.has_wrapper_attr(MASK_METHOD) else self.opened.reset(0)[1]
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
        observation, info = self.opened.reset(seed)
        return self._observer.begin(observation, info), 0.0, False, False, info

    def step(self, action: Any) -> Outcome:
        if self._has_parts:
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

    def close_peers(self) -> None:
        while self.peers:
            self.peers.pop().close()

    def close(self) -> None:
        try:
            self.close_peers()
        finally:
            self.opened.close()


def holds_mask(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Dict) and MASK in space.spaces
