"""Hindsight replay (Andrychowicz et al. 2017): some drawn steps get a goal that their own episode has reached."""

from typing import NamedTuple, TypedDict

import numpy as np

from tfq.datasets.storage import REAL, RowStorage
from tfq.envs.goals import ACHIEVED, DESIRED
from tfq.replay.batches import Batch, Horizon, Outcomes, gather
from tfq.replay.hindsight_outcomes import Evidence, GoalOutcomes, Steps
from tfq.spaces.observations import Observation

_OPEN = -1


class HindsightState(TypedDict):
    """What the storage forgets."""

    evidence: Evidence
    rows_read: int


class Relabelling(NamedTuple):
    """Says for each of some slots whether it gets a new goal, and which."""

    is_new: np.ndarray
    goal: np.ndarray

    def at(self, index: np.ndarray) -> "Relabelling":
        return Relabelling(self.is_new[index], self.goal[index])

    def apply(self, observation: Observation) -> None:
        """Changes arrays that were just gathered. Every frame of a stack gets the goal."""
        goals, new = observation[DESIRED], self.goal[self.is_new]
        goals[self.is_new] = new if goals.ndim == self.goal.ndim else new[:, None]


class Hindsight:
    """It knows for each slot the rows of its episode's first and final observation. Both follow from the storage.

    `strategy` is `future`, `final` or `episode`. For each step that keeps its goal, `n_sampled_goal` get a new one.
    """

    def __init__(
        self,
        storage: RowStorage,
        random: np.random.Generator,
        outcomes: GoalOutcomes,
        strategy: str,
        n_sampled_goal: int,
    ) -> None:
        self._storage = storage
        self._random = random
        self._outcomes = outcomes
        self._strategy = strategy
        self._share = n_sampled_goal / (n_sampled_goal + 1)
        self._first, self._final = np.zeros((2, storage.size), np.int64)
        self._starts = np.zeros(storage.n_envs, np.int64)
        self._known = 0
        self._rows_read = 0

    def gather(self, slots: np.ndarray, weight: np.ndarray, horizon: Horizon) -> Batch:
        relabelling = self.relabel(slots, slots)
        batch = gather(self._storage, slots, weight, horizon, self.outcomes(relabelling))
        relabelling.apply(batch.observation)
        relabelling.apply(batch.next_observation)
        return batch

    def relabel(self, slots: np.ndarray, drawn: np.ndarray) -> Relabelling:
        """The last axis of `slots` runs along `drawn`. Those of one draw and one episode get the same goal."""
        self.catch_up()
        storage = self._storage
        oldest, newest = storage.span
        chance, place = self._random.random((2, len(drawn)))
        last = np.where(self._final[slots] == _OPEN, newest, self._final[slots])
        after = np.maximum(self._first[slots], storage.rows_of(drawn) if self._strategy == "future" else oldest)
        lowest = last if self._strategy == "final" else np.minimum(after + 1, last)
        rows = lowest + (place * (last - lowest + 1)).astype(np.int64)
        goal = storage.frame(ACHIEVED, storage.slots_at(rows, slots).ravel())
        return Relabelling(np.broadcast_to(chance < self._share, slots.shape).ravel(), goal)

    def outcomes(self, relabelling: Relabelling) -> Outcomes:
        is_new = relabelling.is_new

        def under_new_goals(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reward, terminated = self._storage.outcomes(slots)
            if is_new.any():
                steps, goals = self._steps(slots[is_new]), relabelling.goal[is_new]
                reward[is_new] = self._outcomes.rewards(steps, goals)
                terminated[is_new] = self._outcomes.terminations(steps, goals)
            return reward, terminated

        return under_new_goals

    def _steps(self, slots: np.ndarray) -> Steps:
        storage = self._storage
        successors = storage.successors(slots)
        return Steps(
            storage.frame(ACHIEVED, successors),
            storage.frame(DESIRED, slots),
            storage.frame(DESIRED, successors),
            *storage.outcomes(slots),
        )

    def catch_up(self) -> None:
        """Finds the episodes among the rows that are new, and learns from their steps how goals pay."""
        storage = self._storage
        oldest, newest = storage.span
        rows = np.arange(max(self._known, oldest), newest + 1)[:, None]
        slots = storage.slots_at(rows, np.arange(storage.n_envs))
        is_final = ~storage.columns[REAL][slots[:-1]]
        firsts = np.maximum.accumulate(np.vstack([self._starts, is_final * rows[1:]]))
        self._first[slots], self._final[slots] = firsts, _OPEN
        for index, env in np.argwhere(is_final).tolist():
            end = rows[index, 0]
            self._final[storage.slots_at(np.arange(max(firsts[index, env], oldest), end + 1), env)] = end
        self._starts = firsts[-1]
        self._known = newest
        unread = slots[:-1][~is_final & (rows[:-1] >= self._rows_read)]
        self._rows_read = newest
        if len(unread):
            self._outcomes.learn_from(self._steps(unread))

    def state(self) -> HindsightState:
        return HindsightState(evidence=self._outcomes.evidence, rows_read=self._rows_read)

    def restore(self, state: HindsightState) -> None:
        self._outcomes.evidence = state["evidence"]
        self._rows_read = state["rows_read"]
