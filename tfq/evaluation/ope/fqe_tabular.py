"""Q as a table, for a log whose observations recur."""

import math
from collections.abc import Callable

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.hashing import MOST_HASHED_COLUMNS, row_hashes

_VISITS = 20


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def recurring_states(log: Dataset) -> np.ndarray | None:
    """A number for each row's observation, unless they are too many for a table."""
    widest = max(math.prod(leaf.shape) for leaf in log.spec.observations.leaves)
    if not log.spec.actions.is_discrete or max(widest, log.spec.actions.width) > MOST_HASHED_COLUMNS:
        return None
    states = _numbered(row_hashes(log.observation.values()))
    is_discrete = all(leaf.kind != "box" for leaf in log.spec.observations.leaves)
    return states if (states.max() + 1) * (_VISITS / 4 if is_discrete else _VISITS) <= len(states) else None


class TabularQ:
    """Each cell counts the mean of its state as one more visit, and a state without visits has the mean of all.

    Otherwise one visit that led back to its own state would trap every episode that comes by.
    """

    def __init__(
        self, log: Dataset, states: np.ndarray, choices: np.ndarray, fold: np.ndarray, weights: np.ndarray
    ) -> None:
        self._log, self._fold, self._weights = log, fold, weights
        every = np.concatenate([log.choice[:, None], choices], 1)
        owners = states.repeat(every.shape[1])
        cells = _numbered(row_hashes([owners, every.reshape(len(owners), -1)]))
        self._states = np.zeros(cells.max() + 1, int)
        self._states[cells] = owners
        cells = cells.reshape(len(states), -1)
        self._logged, self._chosen = cells[:, 0], cells[:, 1:]
        self._movers = np.flatnonzero(log.real & ~log.terminated)
        pairs = self._logged[self._movers, None] * len(self._states) + self._chosen[self._movers + 1]
        kinds, self._kind_of_move = np.unique(pairs.ravel(), return_inverse=True)
        self._sources, self._destinations = np.divmod(kinds, len(self._states))

    def fit(self, left_out: int, stiffness: float) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        log, is_used, cells, draws = self._log, self._fold != left_out, len(self._states), self._chosen.shape[1]
        paid = is_used & log.has_action
        rewards = self._mean_over(paid)(np.bincount(self._logged[paid], log.reward[paid], cells))
        counts = np.bincount(self._kind_of_move, is_used[self._movers].repeat(draws), len(self._sources)) / draws
        mean = self._mean_over(is_used * self._weights)
        return rewards, lambda q: mean(np.bincount(self._sources, counts * q[self._destinations], cells))

    def _mean_over(self, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        visits = np.bincount(self._logged, weights, len(self._states))
        of_states = np.bincount(self._states, visits)

        def mean(sums: np.ndarray) -> np.ndarray:
            by_state = np.bincount(self._states, sums) / np.where(of_states, of_states, 1)
            by_state[of_states == 0] = sums.sum() / max(visits.sum(), 1)
            return (sums + by_state[self._states]) / (visits + 1)

        return mean

    def q_values(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return parameters[self._logged[rows]]

    def values(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return parameters[self._chosen[rows]].mean(1)
