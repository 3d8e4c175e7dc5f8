"""One environment, with its observations flattened, checked, masked and stacked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

import gymnasium as gym

from tfq.envs.actions import ActionSpec, DiscreteActions, actions_from_json, describe_actions
from tfq.envs.observations import MASK, MaskSource, Observation, ObservationSpec
from tfq.envs.recipe import EnvRecipe
from tfq.errors import RunError, TfqError, UnfitEnvironment

Outcome = tuple[Observation, float, bool, bool, Mapping[str, Any]]
"""Observation, reward, terminated, truncated and info."""
Steps = tuple[Observation, Sequence[float], Sequence[bool], Sequence[bool], Sequence[Mapping[str, Any]]]
"""Every environment's `Outcome`. Only observations are arrays: for a few numbers, NumPy is the slow way."""
OpenEpisode = tuple[int, Any]
"""An episode's seed, and its actions so far."""
Arrival = tuple[Observation, float]
"""Where an episode's actions have led, and its return so far."""


@dataclass(frozen=True)
class EnvSpec:
    """What a policy has to know of an environment."""

    observations: ObservationSpec
    actions: ActionSpec

    def to_json(self) -> dict[str, Any]:
        return {"observations": self.observations.to_json(), "actions": asdict(self.actions)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls(ObservationSpec.from_json(content["observations"]), actions_from_json(content["actions"]))


def blamed(error: Exception, moment: str) -> Exception:
    """What to raise for an error from an environment. One from the user's own code keeps its traceback."""
    if isinstance(error, TfqError):
        return RunError(f"The environment failed at {moment}: {error}")
    error.add_note(f"The environment raised this at {moment}.")
    return error


class Player:
    # Two players on one environment, as `lambda: env` gives, would step each other's episodes.
    _open: ClassVar[WeakValueDictionary[int, "Player"]] = WeakValueDictionary()

    def __init__(self, recipe: EnvRecipe) -> None:
        self.env = recipe.make()
        if self._open.setdefault(id(self.env.unwrapped), self) is not self:
            raise UnfitEnvironment(f"{recipe.name} must make a new environment on each call. It returned one in use.")
        try:
            self.spec = self._inspect(recipe)
        except BaseException:
            self.close()
            raise
        self._observations = self.spec.observations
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
        if self.env.has_wrapper_attr("action_masks"):
            return "method"
        return "info" if MASK in self._reset(0)[1] else None

    def reset(self, seed: int) -> Outcome:
        observation, info = self._reset(seed)
        self._previous = None
        return self._observe(observation, info, False, False), 0.0, False, False, info

    def _reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" in str(error) and "reset()" in str(error):
                raise RunError("reset() must take seed= and options=. This is the old gym API") from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise RunError("reset() must return (observation, info). The old gym API returned the observation alone")
        return result

    def step(self, action: Any) -> Outcome:
        result = self.env.step(action)
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            raise RunError(
                "step() must return (observation, reward, terminated, truncated, info). The old gym API had four values"
            ) from None
        try:
            reward = float(reward)
        except (TypeError, ValueError):
            raise RunError(f"the reward must be one number, not {reward!r}") from None
        if not math.isfinite(reward):
            raise RunError(f"the reward is {reward}")
        return self._observe(observation, info, terminated, truncated), reward, bool(terminated), bool(truncated), info

    def _observe(self, raw: Any, info: Mapping[str, Any], terminated: bool, truncated: bool) -> Observation:
        spec, self.raw_observation = self._observations, raw
        if spec.mask_source is None:
            observation = spec.flatten(raw, None, terminated)
        else:
            observation = self._with_mask(raw, info, terminated, terminated or truncated)
        if spec.stacked:
            observation = self._previous = spec.stack(self._previous, observation)
        return observation

    def _with_mask(self, raw: Any, info: Mapping[str, Any], terminated: bool, final: bool) -> Observation:
        spec, actions = self._observations, self.spec.actions
        assert isinstance(actions, DiscreteActions)
        mask = None
        if spec.mask_source == "method":
            mask = self.env.get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        elif spec.mask_source == "info":
            mask = info.get(MASK, [1] * sum(actions.sizes) if final else None)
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
        self.env.close()
