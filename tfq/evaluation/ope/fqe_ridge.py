"""Q as a ridge regression on random features of the observation, each alone and times features of the action."""

import math
from collections.abc import Callable

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.spaces.actions import DiscreteActions
from tfq.spaces.observations import Leaf
from tfq.spaces.propensities import NEAR

_MOST_PARAMETERS, _ROWS_FOR_A_PARAMETER = 800, 25
_MOST_FITTED_ROWS, _PIECE = 200_000, 4096
# A larger array, such as an image, is seen at every few numbers.
_MOST_NUMBERS = 4096
_MOST_PLAIN_INPUTS = 24
_LARGEST_DEVIATION = 5


class _Input:
    """One array of the observation, standardised, or as the rows of a table of embeddings."""

    def __init__(
        self, leaf: Leaf, values: np.ndarray, sample: np.ndarray, units: int, random: np.random.Generator
    ) -> None:
        self._values = values.reshape(len(values), -1)[:, :: math.ceil(math.prod(leaf.shape) / _MOST_NUMBERS)]
        self.count = self._values.shape[1]
        self._is_discrete = leaf.kind == "discrete" and self.count == len(leaf.sizes)
        self.width = sum(leaf.sizes) if self._is_discrete else self.count
        if self._is_discrete:
            self._shift = np.cumsum((0, *leaf.sizes[:-1])) - leaf.starts
        else:
            seen = self._values[sample].astype(float)
            self._shift, self._scale = -seen.mean(0), 1 / np.where(seen.std(0) > 0, seen.std(0), np.inf)
        self._weights = random.standard_normal((self.width, units), np.float32)

    def plain(self, rows: np.ndarray) -> np.ndarray:
        shifted = self._values[rows] + self._shift
        if self._is_discrete:
            return (shifted[..., None] == np.arange(self.width)).any(1).astype(np.float32)
        return (shifted * self._scale).clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION).astype(np.float32)

    def projected(self, rows: np.ndarray) -> np.ndarray:
        if self._is_discrete:
            return np.sum([self._weights[codes] for codes in (self._values[rows] + self._shift).T], 0)
        return self.plain(rows) @ self._weights


class Smooth:
    def __init__(self, log: Dataset, choices: np.ndarray, fold: np.ndarray, weights: np.ndarray) -> None:
        self._log, self._choices, self._weights, random = log, choices, weights, np.random.default_rng(0)
        rows = np.sort(random.permutation(np.flatnonzero(log.has_action))[:_MOST_FITTED_ROWS])
        budget = int(np.clip(len(rows) // _ROWS_FOR_A_PARAMETER, 24, _MOST_PARAMETERS))
        self._of_actions = self._action_features(log.choice[rows], budget, random)
        gates = self._gates(rows[:1], choices[:1]).shape[1]
        self._gated = max(3 * budget // 4 // gates, 1)
        self._width = max(budget // 4, self._gated)
        sample = rows[:: 1 + len(rows) // _PIECE]
        leaves = log.spec.observations.leaves
        self._inputs = [_Input(leaf, log.observation[leaf.name], sample, self._width, random) for leaf in leaves]
        self._biases = random.uniform(-1, 1, self._width).astype(np.float32)
        self._sums = [self._moments(rows[fold[rows] == each]) for each in range(fold.max() + 1)]

    def _action_features(
        self, logged: np.ndarray, budget: int, random: np.random.Generator
    ) -> Callable[[np.ndarray], np.ndarray]:
        """From `[..., width]` choices."""
        if isinstance(actions := self._log.spec.actions, DiscreteActions):
            counts = np.bincount((logged + actions.offsets).ravel())
            common = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_PARAMETERS // 2)])
            component = actions.offsets.searchsorted(common, "right") - 1
            return lambda choice: (choice[..., component] == common - actions.offsets[component]).astype(np.float32)
        mean, spread = logged.mean(0), np.maximum(logged.std(0), 0.1)
        count = max(min(6 * actions.width, int(budget**0.5)), 4)
        waves = random.standard_normal((actions.width, count)) * np.linspace(0.3, 1.5, count) / actions.width**0.5
        phases = np.arange(count) * np.pi / 2 + np.pi / 4
        return lambda choice: np.cos((choice - mean) / spread @ waves + phases).astype(np.float32)

    def _gates(self, rows: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """The last says whether the policy would do the same. Its edges are sharper than smooth features can follow."""
        is_same = (np.abs(choices[:, :, None] - self._choices[rows, None]) <= NEAR).all(3)
        return np.hstack([self._of_actions(choices).mean(1), is_same.mean((1, 2), np.float32)[:, None]])

    def _observed(self, rows: np.ndarray) -> np.ndarray:
        """A constant, the inputs themselves if they are few, and rectified random mixtures of them."""
        inputs = self._inputs
        mixed = sum(each.projected(rows) for each in inputs) * np.float32(sum(each.count for each in inputs) ** -0.5)
        are_few = sum(each.width for each in inputs) <= min(_MOST_PLAIN_INPUTS, self._gated)
        plain = [each.plain(rows) for each in inputs if are_few]
        return np.hstack([np.ones((len(rows), 1), np.float32), *plain, np.maximum(mixed + self._biases, 0)])[
            :, : self._width
        ]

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
