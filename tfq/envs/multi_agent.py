"""A PettingZoo parallel environment as one environment, whose observations and actions have a row for each seat.

A seat is an agent's place among `possible_agents`. The outcome is the team's: the sum of the rewards, and an ending
once nobody is left. What each agent has of it travels in the observation, under names that no input can have.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.checked_env import CheckedEnv, Outcome, as_flag, as_info, as_reward, holds_mask
from tfq.envs.factory import EnvRecipe
from tfq.envs.infos import SUCCESS_KEYS
from tfq.envs.lifetime import OpenedEnv
from tfq.envs.observer import MASK_METHOD, Observer
from tfq.spaces.actions import for_env
from tfq.spaces.observations import MASK, MaskSource, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UnfitEnvironment
from tfq.utils.limits import MOST_AGENTS, require_at_most

log = logging.getLogger(__name__)

ACTS, ACTED = "seat acts", "seat acted"
"""Whether its agent decides on this observation, and whether it did on the last."""
REWARD, TERMINATED, TRUNCATED = "seat reward", "seat terminated", "seat truncated"
_OF_SEATS = (ACTS, ACTED, REWARD, TERMINATED, TRUNCATED)
_RESULTS = ("observations", "rewards", "terminations", "truncations", "infos")


def observed(joint: Observation) -> Observation:
    return {name: rows for name, rows in joint.items() if name not in _OF_SEATS}


def one_deciding(observation: Observation) -> Observation:
    """Reduces a team's observation to that of an agent whose decision is due. Any other stays as it is."""
    if ACTS not in observation:
        return observation
    return {name: rows[observation[ACTS].argmax()] for name, rows in observed(observation).items()}


class MultiAgentEnv(CheckedEnv):
    def __init__(self, recipe: EnvRecipe, watches: bool, opened: OpenedEnv) -> None:
        super().__init__(recipe, watches, opened)
        self.observers = [self._observer, *(Observer(self.spec, recipe, False) for _ in self.agents[1:])]
        spec = self.spec.observations
        self._absent = spec.stack(None, spec.placeholder())
        self._acting: list[int] = []
        self._warns, self.stray_reward = watches, ""

    def _inspect(self, recipe: EnvRecipe) -> EnvSpec:
        self.agents = list(getattr(self.env, "possible_agents", ()))
        if not self.agents:
            raise UnfitEnvironment(f"{recipe.name} must list every agent that may join in possible_agents.")
        require_at_most(
            len(self.agents), MOST_AGENTS, recipe.name, "possible agents", "Reuse the names of those that left."
        )
        self._seats = {agent: seat for seat, agent in enumerate(self.agents)}
        self.observation_space, self.action_space = (self._shared(recipe, kind) for kind in ("observation", "action"))
        return replace(self._describe(recipe), agents=len(self.agents))

    def _shared(self, recipe: EnvRecipe, kind: str) -> gym.Space:
        ask = getattr(self.env, f"{kind}_space", None)
        spaces = [ask(agent) if callable(ask) else None for agent in self.agents]
        for agent, space in zip(self.agents, spaces, strict=True):
            if not isinstance(space, gym.Space):
                raise UnfitEnvironment(
                    f"{recipe.name} needs a method {kind}_space(agent) that gives a Gymnasium space."
                )
            if space != spaces[0]:
                raise UnfitEnvironment(
                    f"The agents of {recipe.name} differ in their {kind} spaces, so they cannot share one policy: "
                    f"{self.agents[0]!r} has {spaces[0]!s:.200}, and {agent!r} has {space!s:.200}. Pad them to one "
                    "space in a wrapper."
                )
        assert spaces[0] is not None
        return spaces[0]

    def _find_mask(self) -> MaskSource | None:
        if holds_mask(self.observation_space):
            return "observation"
        infos = self.opened.reset(0)[1]
        if any(as_info(infos.get(agent)).get(MASK) is not None for agent in self.agents):
            return "info"
        if hasattr(getattr(self.env, "unwrapped", self.env), MASK_METHOD):
            raise UnfitEnvironment(
                f'A team\'s {MASK_METHOD}() is not read. Give each mask as observation["{MASK}"] or '
                f'infos[agent]["{MASK}"].'
            )
        return None

    def reset(self, seed: int) -> Outcome:
        observations, infos = self.opened.reset(seed)
        self._acting = []
        outcome = self._outcome((observations, {}, {}, {}, infos))
        if not self._acting:
            raise RunError("no agent is present after reset()")
        return outcome

    def step(self, action: Any) -> Outcome:
        """Only the rows of the agents that act are read."""
        actions = self.spec.actions
        rows = action if actions.shape or actions.space == "Discrete" else list(map(np.array, action))
        with self.surroundings:
            result = self.env.step({self.agents[seat]: for_env(actions, rows[seat]) for seat in self._acting})
        if not (isinstance(result, tuple | list) and len(result) == len(_RESULTS)):
            raise RunError(f"step() must return ({', '.join(_RESULTS)})")
        return self._outcome(result)

    def _outcome(self, result: Any) -> Outcome:
        for name, part in zip(_RESULTS, result, strict=True):
            if not isinstance(part, Mapping):
                raise RunError(f"{name} must be a dict by agent, not {part!r:.80}")
        seats, present, acted = len(self.agents), self._seats_of(self.env.agents, "agents"), self._acting
        frames, paid, flags = [self._absent] * seats, np.zeros(seats), np.zeros((4, seats), bool)
        acts, has_acted, terminated, truncated = flags
        paid[self._seats_of(result[1], "rewards")] = list(map(as_reward, result[1].values()))
        acts[present], has_acted[acted] = True, True
        if not self.stray_reward and paid[~has_acted].any():
            self._note_stray_reward(self.agents[np.flatnonzero(paid * ~has_acted)[0]])
        infos = [as_info(result[4].get(agent)) for agent in self.agents]
        for seat in np.flatnonzero(acts | has_acted).tolist():
            agent, observer = self.agents[seat], self.observers[seat]
            try:
                if has_acted[seat]:
                    terminated[seat], truncated[seat] = ending = _ending(agent, result, acts[seat])
                    frames[seat] = observer.see(result[0].get(agent), infos[seat], *ending)
                else:
                    frames[seat] = observer.begin(result[0].get(agent), infos[seat])
            except RunError as error:
                raise RunError(f"for {agent!r}, {error}") from None
        lingering = np.flatnonzero(acts & (terminated | truncated))
        acts[lingering] = False
        self._acting = np.flatnonzero(acts).tolist()
        if self._acting and len(lingering):
            raise RunError(f"{self.agents[lingering[0]]!r} has ended, and must leave env.agents while the others go on")
        joint = {name: np.array([frame[name] for frame in frames]) for name in self._absent}
        joint |= dict(zip(_OF_SEATS, (acts, has_acted, paid, terminated, truncated), strict=True))
        is_cut = not self._acting and bool(truncated.any())
        return joint, float(paid.sum()), not (self._acting or is_cut), is_cut, _merged(infos)

    def _note_stray_reward(self, agent: Any) -> None:
        self.stray_reward = (
            f"{agent!r} got a reward on a step in which it did not act. That counts in the return, but is neither "
            "learned from nor recorded. Pay it to an agent that has acted."
        )
        if self._warns:
            log.warning(self.stray_reward)

    def _seats_of(self, agents: Any, owner: str) -> list[int]:
        try:
            return [self._seats[agent] for agent in agents]
        except KeyError as error:
            raise RunError(f"{owner} holds {error}, which is none of possible_agents") from None


def _ending(agent: Any, result: Any, is_present: bool) -> tuple[bool, bool]:
    """One that leaves without a word is cut off."""
    for name, part in zip(_RESULTS[1:4], result[1:4], strict=True):
        if agent not in part:
            raise RunError(f"{name} has no entry, though it has acted")
    terminated = as_flag(result[2][agent], "terminated")
    return terminated, as_flag(result[3][agent], "truncated") or not (terminated or is_present)


def _merged(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """The sum of each number over the agents, and for success their share."""
    numbers: dict[str, list[float]] = {}
    for info in infos:
        for key, value in info.items():
            if isinstance(value, Real | np.bool_):
                numbers.setdefault(key, []).append(float(value))
    return {key: sum(each) / (len(each) if key in SUCCESS_KEYS else 1) for key, each in numbers.items()}
