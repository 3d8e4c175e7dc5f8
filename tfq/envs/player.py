"""One environment, with its observations flattened, checked, masked and stacked."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import gymnasium as gym
import numpy as np

from tfq.core.action_spaces import describe_actions
from tfq.core.actions import DiscreteActions
from tfq.core.errors import RunError, TfqError, UnfitEnvironment
from tfq.core.observations import MASK, MaskSource, Observation, ObservationSpec
from tfq.core.spec import EnvSpec
from tfq.envs.calling import misfit
from tfq.envs.hazards import hazards_of
from tfq.envs.instances import layers_of
from tfq.envs.recipe import EnvRecipe
from tfq.envs.rounding import RoundingWatch
from tfq.envs.surroundings import Surroundings, exited

log = logging.getLogger(__name__)

Outcome = tuple[Observation, float, bool, bool, Mapping[str, Any]]
"""Observation, reward, terminated, truncated and info."""
Steps = tuple[Observation, Sequence[float], Sequence[bool], Sequence[bool], Sequence[Mapping[str, Any]]]
"""Every environment's `Outcome`. Only observations are arrays: for a few numbers, NumPy is the slow way."""
OpenEpisode = tuple[int, Any]
"""An episode's seed, and its actions so far."""
Arrival = tuple[Observation, float]
"""Where an episode's actions have led, and its return so far."""

# After how many observations their rounding is judged. Watching for longer would only cost time.
_VERDICTS = (24, 128, 2048)
_MASK_METHOD = "action_masks"
_LATE_MASK = (
    f'info["{MASK}"] turned up, though the first reset() gave none, so the policy would take illegal actions. '
    f"Return it from every reset() and step(), or define {_MASK_METHOD}()."
)


def blamed(error: Exception, moment: str) -> Exception:
    """What to raise for an error from an environment. One from the user's own code keeps its traceback."""
    if isinstance(error, UnfitEnvironment):
        return error
    if isinstance(error, TfqError):
        return RunError(f"The environment failed at {moment}: {error}")
    error.add_note(f"The environment raised this at {moment}.")
    return error


class Player:
    """With `watches`, it warns of a late mask, and of features that float32 cannot carry. One copy is enough."""

    # Two players on one environment, as `lambda: env` gives, would step each other's episodes.
    _open: ClassVar[WeakValueDictionary[int, "Player"]] = WeakValueDictionary()

    def __init__(self, recipe: EnvRecipe, watches: bool = False) -> None:
        self.surroundings = Surroundings(recipe.folder)
        with self.surroundings:
            self.env = recipe.make()
        if self._open.setdefault(id(self.env.unwrapped), self) is not self:
            raise UnfitEnvironment(f"{recipe.name} must make a new environment on each call. It returned one in use.")
        try:
            self.spec, self.hazards = self._inspect(recipe), hazards_of(recipe, self.env)
        except BaseException:
            self.close()
            raise
        self._observations = self.spec.observations
        self._is_strict, self._warns = recipe.is_strict, watches
        self._awaits_mask = isinstance(self.spec.actions, DiscreteActions)
        self._rounding = RoundingWatch(self._observations) if watches else None
        self._previous: Observation | None = None

    def _inspect(self, recipe: EnvRecipe) -> EnvSpec:
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(self.env, name, None), gym.Space):
                raise UnfitEnvironment(f"{recipe.name} needs an {name} from gymnasium.spaces.")
        actions = describe_actions(self.env.action_space)
        source, mask_size = None, 0
        if isinstance(actions, DiscreteActions):
            source, mask_size = self._find_mask(), sum(actions.sizes)
        return EnvSpec(ObservationSpec.of(self.env.observation_space, recipe.frame_stack, source, mask_size), actions)

    def _find_mask(self) -> MaskSource | None:
        space = self.env.observation_space
        if isinstance(space, gym.spaces.Dict) and MASK in space.spaces:
            return "observation"
        info = {} if self.env.has_wrapper_attr(_MASK_METHOD) else self._reset(0)[1]
        # The attribute may have been set by that reset.
        return "method" if self.env.has_wrapper_attr(_MASK_METHOD) else None if info.get(MASK) is None else "info"

    def reset(self, seed: int) -> Outcome:
        observation, info = self._reset(seed)
        self._previous = None
        return self._observe(observation, info, False, False), 0.0, False, False, info

    def _reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        try:
            with self.surroundings:
                result = self.env.reset(seed=seed)
        except TypeError as error:
            inner = layers_of(self.env)[1:]
            if misfit(self.env.reset, seed=0) or any(misfit(each.reset, seed=0, options=None) for each in inner):
                raise RunError("reset() must take seed= and options=. This is the old gym API") from error
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
            raise RunError("reset() must return (observation, info). The old gym API returned the observation alone")
        return result[0], result[1] or {}

    def step(self, action: Any) -> Outcome:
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
                "step() must return (observation, reward, terminated, truncated, info). The old gym API had four values"
            ) from None
        reward = float(reward) if isinstance(reward, float | int | np.floating) else _one_number(reward, "the reward")
        if not math.isfinite(reward):
            raise RunError(f"the reward is {reward}")
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated, truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
        if type(info) is not dict:
            info = _info(info)
        return self._observe(observation, info, terminated, truncated), reward, terminated, truncated, info

    def _observe(self, raw: Any, info: Mapping[str, Any], terminated: bool, truncated: bool) -> Observation:
        spec, self.raw_observation = self._observations, raw
        if raw is None:
            observation = self._missing_observation(terminated, truncated)
        elif spec.mask_source is not None:
            observation = self._with_mask(raw, info, terminated, terminated or truncated)
        else:
            if self._awaits_mask and info.get(MASK) is not None:
                self._note_late_mask()
            observation = spec.flatten(raw, None, terminated)
        if self._rounding and not terminated:
            self._watch(self._rounding, raw)
        if spec.stacked:
            observation = self._previous = spec.stack(self._previous, observation)
        return observation

    def _note_late_mask(self) -> None:
        if self._is_strict:
            raise UnfitEnvironment(_LATE_MASK)
        self._awaits_mask = False
        if self._warns:
            log.warning(_LATE_MASK)

    def _missing_observation(self, terminated: bool, truncated: bool) -> Observation:
        if not terminated:
            use = "A truncated episode is valued from its final observation, so return that" if truncated else ""
            raise RunError(f"the observation is None, which only a terminated step may give. {use}".rstrip(". "))
        return self._observations.placeholder()

    def _watch(self, watch: RoundingWatch, raw: Any) -> None:
        watch.see(raw)
        for finding in watch.findings() if watch.count in _VERDICTS else ():
            log.warning(finding)
        if watch.count == _VERDICTS[-1]:
            self._rounding = None

    def _with_mask(self, raw: Any, info: Mapping[str, Any], terminated: bool, final: bool) -> Observation:
        spec, actions = self._observations, self.spec.actions
        assert isinstance(actions, DiscreteActions)
        mask = None
        if spec.mask_source == "method":
            with self.surroundings if self.surroundings.folder else nullcontext():
                mask = self.env.get_wrapper_attr(_MASK_METHOD)
                mask = mask() if callable(mask) else mask
        elif spec.mask_source == "info":
            mask = info.get(MASK)
        if mask is None and final and spec.mask_source != "observation":
            mask = [1] * sum(actions.sizes)
        observation = spec.flatten(raw, mask, terminated)
        if not actions.has_legal_option(observation[MASK]):
            if not final:
                raise RunError(f"{MASK!r} allows no action, though the episode goes on")
            observation[MASK][:] = 1
        return observation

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
        self._open.pop(id(self.env.unwrapped), None)
        with self.surroundings:
            self.env.close()


def _one_number(value: Any, what: str) -> float:
    """From a scalar of any library, or from an array or a list of any depth that holds a single number."""
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        raise RunError(f"{what} must be one number, not {value!r:.80}") from None


def _flag(value: Any, name: str) -> bool:
    return bool(value) if isinstance(value, bool | np.bool_ | None) else bool(_one_number(value, name))


def _info(info: Any) -> dict[str, Any]:
    if not (isinstance(info, Mapping | None) or (isinstance(info, list | tuple | str) and not info)):
        raise RunError(f"info must be a dict, not {info!r:.80}")
    return dict(info or {})
