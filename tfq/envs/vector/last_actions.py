"""Environments as a learner with a memory of its actions meets them: with one more input, and within the rate limit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfq.envs.checked_env import Arrival, OpenEpisode, Steps
from tfq.envs.diagnostics.shared_state import Copy
from tfq.envs.vector.sync import Envs
from tfq.spaces.action_memory import LAST_ACTIONS, ActionMemory, PerComponent
from tfq.spaces.rollout import Rollout


class LastActions:
    """It follows a batch of episodes. Without a memory, it adds no input and limits nothing."""

    def __init__(self, memory: ActionMemory | None, rows: int = 1) -> None:
        self._memory = memory
        self.inputs = {LAST_ACTIONS: memory.blank(rows)} if memory else {}

    def take(self, actions: np.ndarray) -> np.ndarray:
        """Remembers the actions, and returns them within the rate limit."""
        if not (memory := self._memory):
            return actions
        before = self.inputs[LAST_ACTIONS]
        choice = memory.limited(before, memory.actions.to_choice(actions))
        self.inputs = {LAST_ACTIONS: memory.after(before, choice)}
        return actions if memory.rate_limit is None else memory.actions.to_env(choice, np)


class EnvsWithLastActions:
    def __init__(self, envs: Envs, memory: ActionMemory) -> None:
        self._envs, self._memory = envs, memory
        self.spec, self.n_envs, self.hazards = memory.added_to(envs.spec), envs.n_envs, envs.hazards
        self.restarts_at_once = envs.restarts_at_once
        self._last = LastActions(memory, envs.n_envs)

    @property
    def copies(self) -> Sequence[Copy]:
        return self._envs.copies

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        if seeds and self.restarts_at_once:
            self._last.inputs = {LAST_ACTIONS: self._last.inputs[LAST_ACTIONS].copy()}
        else:
            actions = self._last.take(actions)
        observation, *outcome = self._envs.step(actions, seeds)
        if seeds:
            self._last.inputs[LAST_ACTIONS][list(seeds)] = 0
        return observation | self._last.inputs, *outcome  # type: ignore[return-value]

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        memory, limited = self._memory.blank(self.n_envs), {}
        for index, (seed, actions) in episodes.items():
            last = LastActions(self._memory)
            limited[index] = seed, np.array([last.take(action[None])[0] for action in actions])
            memory[index] = last.inputs[LAST_ACTIONS][0]
        self._last.inputs = {LAST_ACTIONS: memory}
        arrivals = self._envs.replay(limited)
        return {index: at and (at[0] | {LAST_ACTIONS: memory[index]}, at[1]) for index, at in arrivals.items()}

    def close(self) -> None:
        self._envs.close()


def with_last_actions(envs: Envs, memory: ActionMemory | None) -> Envs:
    return EnvsWithLastActions(envs, memory) if memory else envs


def charge_for_changes(memory: ActionMemory, weights: PerComponent, rollout: Rollout) -> Rollout:
    """The transform of `action_change_cost`."""
    remembered = rollout.observation[LAST_ACTIONS]
    cost = memory.change(remembered[:-1], remembered[1:], weights) * rollout.real
    return replace(rollout, reward=(rollout.reward - cost).astype(np.float32))
