"""Q as a ridge regression on random features of the observation, each alone and times features of the action."""

from collections.abc import Callable

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.fqe_features import (
    MOST_PLAIN_INPUTS,
    ItemFeatures,
    action_features,
    mixtures,
    observation_features,
)
from tfq.spaces.actions import NEAR

_MOST_PARAMETERS, _ROWS_FOR_A_PARAMETER = 800, 25
_MOST_FITTED_ROWS, _PIECE = 200_000, 4096


class RidgeQ:
    """Keeps the sums of each fold apart, so that a fit can leave one out."""

    def __init__(self, log: Dataset, choices: np.ndarray, fold: np.ndarray, weights: np.ndarray) -> None:
        self._log, self._choices, self._weights = log, choices, weights
        random = np.random.default_rng(0)
        rows = np.sort(random.permutation(np.flatnonzero(log.has_action))[:_MOST_FITTED_ROWS])
        sample = rows[:: 1 + len(rows) // _PIECE]
        budget = int(np.clip(len(rows) // _ROWS_FOR_A_PARAMETER, 24, _MOST_PARAMETERS))
        lists = {each: ItemFeatures(log, each, sample, random) for each in log.spec.observations.lists}
        self._of_actions = action_features(log, lists, rows, budget, random)
        gates = self._gates(rows[:1], choices[:1]).shape[1]
        self._gated = max(3 * budget // 4 // gates, 1)
        self._width = max(budget // 4, self._gated)
        self._inputs = observation_features(log, lists, sample, self._width, random)
        self._biases = random.uniform(-1, 1, self._width).astype(np.float32)
        self._sums = [self._moments(rows[fold[rows] == each]) for each in range(fold.max() + 1)]

    def _gates(self, rows: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """The last says whether the policy would do the same. Its edges are sharper than smooth features can follow."""
        is_same = (np.abs(choices[:, :, None] - self._choices[rows, None]) <= NEAR).all(3)
        return np.hstack([self._of_actions(rows, choices).mean(1), is_same.mean((1, 2), np.float32)[:, None]])

    def _observed(self, rows: np.ndarray) -> np.ndarray:
        """A constant, the inputs themselves if they are few, and rectified random mixtures of them."""
        inputs = self._inputs
        mixed = np.maximum(mixtures(inputs, rows) + self._biases, 0)
        are_few = sum(each.width for each in inputs) <= min(MOST_PLAIN_INPUTS, self._gated)
        plain = [each.plain(rows) for each in inputs if are_few]
        return np.hstack([np.ones((len(rows), 1), np.float32), *plain, mixed])[:, : self._width]

    def _features(self, rows: np.ndarray, choices: np.ndarray) -> np.ndarray:
        observed, gates = self._observed(rows), self._gates(rows, choices)
        return np.hstack([observed, (gates[:, :, None] * observed[:, None, : self._gated]).reshape(len(rows), -1)])

    def _moments(self, rows: np.ndarray) -> list[np.ndarray]:
        """Products of features: over all decisions, over those with a successor, with rewards, and with the next."""
        log, size = self._log, self._features(np.zeros(1, int), self._choices[:1]).shape[1]
        sums = [np.zeros((size, size)), np.zeros((size, size)), np.zeros(size), np.zeros((size, size))]
        for start in range(0, len(rows), _PIECE):
            piece = rows[start : start + _PIECE]
            now = self._features(piece, log.choice[piece, None]).astype(float)
            whole, moves, lacking = now.T @ now, log.real[piece] & ~log.terminated[piece], 1 - self._weights[piece]
            cut = now[lacking > 0] * np.sqrt(lacking[lacking > 0, None])
            sums[0] += whole
            sums[1] += whole - cut.T @ cut
            sums[2] += log.reward[piece] @ now
            if len(following := piece[moves] + 1):
                sums[3] += now[moves].T @ self._features(following, self._choices[following]).astype(float)
        return sums

    def fit(self, left_out: int, stiffness: float) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        used = [each for fold, each in enumerate(self._sums) if fold != left_out]
        paid, moved, rewards, following = (np.sum(parts, 0) for parts in zip(*used, strict=True))
        # Not on the constant, or values would leak away at each step.
        ridge = np.diag(np.append(1e-9, np.full(len(rewards) - 1, 1 + stiffness * paid[0, 0])))
        step = np.linalg.solve(moved + ridge, following) if following.any() else following
        return np.linalg.solve(paid + ridge, rewards), step.dot

    def _at(self, rows: np.ndarray, choices: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        alone, gated, found = parameters[: self._width], parameters[self._width :].reshape(-1, self._gated), []
        for start in range(0, len(rows), _PIECE):
            observed, gates = self._observed(piece := rows[start : start + _PIECE]), self._gates(piece, choices[piece])
            found.append(observed @ alone + (observed[:, : self._gated] @ gated.T * gates).sum(1))
        return np.concatenate(found)

    def q_values(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self._at(rows, self._log.choice[:, None], parameters)

    def values(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self._at(rows, self._choices, parameters)
