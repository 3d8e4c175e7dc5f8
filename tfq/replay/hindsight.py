"""Hindsight replay (Andrychowicz et al. 2017): some drawn steps get a goal that their own episode has reached."""

from typing import NamedTuple, TypedDict

import numpy as np

from tfq.config.groups import RecallSettings
from tfq.envs.goals import ACHIEVED, DESIRED, Goals
from tfq.replay.buffer import Batch, Outcomes, ReplayBuffer
from tfq.replay.hindsight_outcomes import Evidence, GoalOutcomes, Steps
from tfq.spaces.observations import Observation

_OPEN = -1


class HindsightState(TypedDict):
    """What the buffer forgets."""

    evidence: Evidence
    rows_read: int


class Relabelling(NamedTuple):
    """For each of some slots."""

    is_new: np.ndarray
    goal: np.ndarray

    def at(self, index: np.ndarray) -> "Relabelling":
        return Relabelling(self.is_new[index], self.goal[index])

    def applied(self, observation: Observation) -> Observation:
        """To arrays that were just gathered. Every frame of a stack gets the goal."""
        goals, new = observation[DESIRED], self.goal[self.is_new]
        goals[self.is_new] = new if goals.ndim == self.goal.ndim else new[:, None]
        return observation


class Hindsight:
    """It knows for each slot the rows of its episode's first and final observation. Both follow from the buffer."""

    def __init__(self, settings: RecallSettings, buffer: ReplayBuffer, goals: Goals) -> None:
        self._settings, self._buffer = settings, buffer
        self._outcomes = GoalOutcomes(settings, goals)
        self._first, self._final = np.zeros((2, buffer._size), np.int64)
        self._starts, self._known = np.zeros(buffer._n_envs, np.int64), 0
        self._rows_read = 0

    def gather(self, slots: np.ndarray, weight: np.ndarray) -> Batch:
        relabelling = self.relabel(slots, slots)
        batch = self._buffer._gather(slots, weight, self.outcomes(relabelling))
        for observation in (batch.observation, batch.next_observation):
            relabelling.applied(observation)
        return batch

    def relabel(self, slots: np.ndarray, drawn: np.ndarray) -> Relabelling:
        """The last axis of `slots` runs along `drawn`. Those of one draw and one episode get the same goal."""
        self._catch_up()
        buffer, share = self._buffer, self._settings.n_sampled_goal / (self._settings.n_sampled_goal + 1)
        (oldest, cursor), (chance, place) = buffer._span, buffer._random.random((2, len(drawn)))
        last = np.where(self._final[slots] == _OPEN, cursor, self._final[slots])
        after = np.maximum(self._first[slots], buffer._rows_of(drawn) if self._settings.her == "future" else oldest)
        lowest = last if self._settings.her == "final" else np.minimum(after + 1, last)
        rows = lowest + (place * (last - lowest + 1)).astype(np.int64)
        goal = buffer._observation[ACHIEVED].take(buffer._slots_at(rows, slots).ravel(), 0)
        return Relabelling(np.broadcast_to(chance < share, slots.shape).ravel(), goal)

    def outcomes(self, relabelling: Relabelling) -> Outcomes:
        buffer, is_new = self._buffer, relabelling.is_new

        def under_new_goals(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reward, terminated = buffer._outcomes(slots)
            if is_new.any():
                steps, goals = self._steps(slots[is_new]), relabelling.goal[is_new]
                reward[is_new] = self._outcomes.rewards(steps, goals)
                terminated[is_new] = self._outcomes.terminations(steps, goals)
            return reward, terminated

        return under_new_goals

    def _steps(self, slots: np.ndarray) -> Steps:
        buffer = self._buffer
        seen, successors = buffer._observation, (slots + buffer._n_envs) % buffer._size
        return Steps(
            seen[ACHIEVED][successors], seen[DESIRED][slots], seen[DESIRED][successors], *buffer._outcomes(slots)
        )

    def _catch_up(self) -> None:
        buffer, envs = self._buffer, np.arange(self._buffer._n_envs)
        (oldest, cursor), real = buffer._span, buffer._columns["real"]
        rows = np.arange(max(self._known, oldest), cursor + 1)[:, None]
        slots = buffer._slots_at(rows, envs)
        is_final = ~real[slots[:-1]]
        firsts = np.maximum.accumulate(np.vstack([self._starts, is_final * rows[1:]]))
        self._first[slots], self._final[slots] = firsts, _OPEN
        for index, env in np.argwhere(is_final).tolist():
            end = rows[index, 0]
            self._final[buffer._slots_at(np.arange(max(firsts[index, env], oldest), end + 1), env)] = end
        self._starts, self._known = firsts[-1], cursor
        unread = slots[:-1][~is_final & (rows[:-1] >= self._rows_read)]
        self._rows_read = cursor
        if len(unread):
            self._outcomes.learn_from(self._steps(unread))

    def state(self) -> HindsightState:
        return HindsightState(evidence=self._outcomes.evidence, rows_read=self._rows_read)

    def restore(self, state: HindsightState) -> None:
        self._outcomes.evidence = state["evidence"]
        self._rows_read = state["rows_read"]
