"""Action values that are linear in fixed features, so that a Bellman backup over a whole log is a few products."""

from typing import NamedTuple

import numpy as np

from tfq.regression.features import kernel_features
from tfq.regression.options import Options
from tfq.regression.ridge import products

_MOST_OF_STATES, _MOST_PRODUCTS, _MOST_GATED = 200, 600, 80
_ROWS_FOR_A_FEATURE = 10
_PIECE = 4096
# Rewards are noisy, and values are smooth. A shared part that is free to follow every wiggle feeds on itself.
_REACH, _SHARED_PENALTY, _OWN_PENALTY = 2.5, 1e-3, 0.03


class Steps(NamedTuple):
    """Logged steps among some states. Where a step has a `discount` above 0, the next state is its successor."""

    rows: np.ndarray
    choices: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray

    def targets(self, values: np.ndarray) -> np.ndarray:
        """Returns each step's reward plus the discounted value of its successor."""
        return np.asarray(self.rewards + self.discounts * values.take(self.rows + 1, mode="clip"))


class LinearQ:
    """Q is a function of the state, plus products of the state's smoothest features with those of the action.

    Its weights are the caller's, so one decomposition serves any number of fits.
    """

    def __init__(self, numbers: np.ndarray, steps: Steps, options: Options, random: np.random.Generator) -> None:
        """`numbers` has a row for each state."""
        self._rows, self._options = steps.rows, options
        count = min(_MOST_OF_STATES, 1 + len(steps.rows) // _ROWS_FOR_A_FEATURE)
        smooth = kernel_features(numbers, count, random, _REACH)
        self._states = np.hstack([np.ones((len(smooth), 1), np.float32), smooth])
        self._gated = self._states[:, : min(_MOST_PRODUCTS // options.features.shape[1], _MOST_GATED)].copy()
        self.logged = np.zeros((len(numbers), options.features.shape[1]), np.float32)
        self.logged[steps.rows] = options.features_of(steps.choices)
        self.shared_size = self._states.shape[1]
        self.size = self.shared_size + self._gated.shape[1] * self.logged.shape[1]
        self._penalty = np.where(np.arange(self.size) < self.shared_size, _SHARED_PENALTY, _OWN_PENALTY)
        # Hardly any on the constant, or values would leak away at each step.
        self._penalty[0] = 1e-6
        gram = np.diag(self._penalty)
        for rows in np.array_split(steps.rows, 1 + len(steps.rows) // _PIECE):
            design = np.hstack([self._states[rows], products(self._gated[rows], self.logged[rows])], dtype=float)
            gram += design.T @ design
        self._covariance = np.linalg.inv(gram)

    def parts(self, weights: np.ndarray) -> "QValues":
        single = weights.astype(np.float32)
        by_feature = self._gated @ single[self.shared_size :].reshape(self._gated.shape[1], -1)
        return QValues(self._states @ single[: self.shared_size], by_feature)

    def refit(self, weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Returns the ridge solution for targets that lie `errors` above the steps' values under `weights`.

        Errors are far smaller than values, so float32 suffices for them.
        """
        return np.asarray(weights + self.solve(self.moments(self._rows, errors, self.logged) - self._penalty * weights))

    def moments(self, rows: np.ndarray, amounts: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Sums the features of those states with their `actions`, each times its amount."""
        spread = np.zeros(len(self._states), np.float32)
        spread[rows] = amounts
        return np.append(spread @ self._states, self._gated.T @ (spread[:, None] * actions)).astype(float)

    def solve(self, moments: np.ndarray) -> np.ndarray:
        return np.asarray(self._covariance @ moments)

    def uncertainty(self) -> np.ndarray:
        """Returns `[states, options]`: the standard error of each action's own part, for noise of deviation 1."""
        of_options, gated, split = self._options.features, self._gated.shape[1], self.shared_size
        own = self._covariance[split:, split:].reshape(gated, -1, gated, of_options.shape[1])
        mixed = self._covariance[:split, split:].reshape(split, gated, -1)
        states, near = self._states.astype(float), self._gated.astype(float)
        shared = (states @ self._covariance[:split, :split] * states).sum(1)
        variances = np.empty((len(states), len(of_options)), np.float32)
        for place, action in enumerate(of_options):
            crossed = 2 * states @ (mixed @ action) + near @ np.tensordot(own @ action, action, (1, 0))
            variances[:, place] = shared + (crossed * near).sum(1)
        return np.asarray(np.sqrt(variances.clip(0)))


class QValues(NamedTuple):
    """Q in each state, as a shared part and a slope for each feature of the action."""

    shared: np.ndarray
    slopes: np.ndarray

    def of(self, actions: np.ndarray) -> np.ndarray:
        """`actions` has the features of one action for each state."""
        return np.asarray(self.shared + np.einsum("ij,ij->i", self.slopes, actions))

    def of_options(self, options: Options) -> np.ndarray:
        return np.asarray(self.shared[:, None] + self.slopes @ options.features.T)
