"""A finite set of actions that stands for any action space, and how alike they are."""

import itertools

import numpy as np

from tfq.datasets.hashing import row_hashes
from tfq.spaces.actions import ActionSpec

_MOST_PICKS, _MOST_WITH_AMOUNTS = 1000, 160
_MOST_LEVELS, _MOST_COARSE_LEVELS = 33, 8
# Up to this many options of a discrete action are never taken for an amount.
_MOST_UNRELATED = 8
_FEATURES_OF_AN_AMOUNT, _MOST_FEATURES = 12, 48
# The lengths over which the effect of an amount changes, where its range is 2, and the weight of each.
_SCALES = ((1.0, 0.7), (0.35, 0.25), (0.12, 0.05))
_PIECE = 8192


class Options:
    """Holds `choices`, `[options, width]`: the logged picks, each with a grid over the logged amounts."""

    def __init__(self, actions: ActionSpec, logged: np.ndarray, random: np.random.Generator) -> None:
        self._actions, self._picks = actions, len(actions.sizes)
        self.choices = self._covering(logged, random)
        sizes = np.array(actions.sizes, int)
        is_text = bool(actions.categories) and actions.categories.dtype == "string"
        self._is_amount = np.append((sizes > _MOST_UNRELATED) & (not is_text), [True] * (actions.width - len(sizes)))
        self._is_amount = self._is_amount.astype(bool)
        self._unit = np.maximum(np.ptp(self.choices, axis=0) / 2, 1e-6)
        strengths, directions = np.linalg.eigh(self._likeness(self.choices))
        is_one_amount = actions.width == 1 and self._is_amount[0]
        count = _FEATURES_OF_AN_AMOUNT if is_one_amount else _MOST_FEATURES // (1 + self._is_amount.any())
        count = min(count, np.count_nonzero(strengths > 1e-6 * strengths[-1]))
        self._whitening = (directions[:, -count:] / np.sqrt(strengths[-count:])).astype(np.float32)
        self.features = self.features_of(self.choices)

    def __len__(self) -> int:
        return len(self.choices)

    @property
    def are_related(self) -> bool:
        """Whether the reward of one option may tell of another's."""
        return self._actions.width > 1 or bool(self._is_amount.any())

    def _covering(self, logged: np.ndarray, random: np.random.Generator) -> np.ndarray:
        picks, amounts = logged[:, : self._picks], logged[:, self._picks :]
        kinds = picks[:1]
        if self._picks:
            _, places, counts = np.unique(row_hashes([picks]), return_index=True, return_counts=True)
            kinds = np.unique(picks[places[np.argsort(-counts, kind="stable")[:_MOST_PICKS]]], axis=0)
        if not amounts.shape[1]:
            return kinds
        levels = min(int((_MOST_WITH_AMOUNTS / len(kinds)) ** (1 / amounts.shape[1])), _MOST_LEVELS)
        if levels < 3:
            return np.unique(logged[random.integers(len(logged), size=_MOST_WITH_AMOUNTS)], axis=0)
        axes = []
        for column in amounts.T:
            tried = np.unique(column)
            axes.append(tried if len(tried) <= levels else np.linspace(tried[0], tried[-1], levels))
        return np.array([[*kind, *point] for kind in kinds for point in itertools.product(*axes)], logged.dtype)

    def _likeness(self, choices: np.ndarray) -> np.ndarray:
        """Returns a kernel between some choices and the options."""
        squares, alike = np.zeros((2, len(choices), len(self)), np.float32)
        for column, is_amount in enumerate(self._is_amount):
            gaps = ((choices[:, column, None] - self.choices[:, column]) / self._unit[column]).astype(np.float32)
            squares += np.square(gaps) * is_amount
            alike += (gaps != 0) * (not is_amount)
        near = sum(weight * np.exp(-0.5 / length**2 * squares) for length, weight in _SCALES)
        return np.asarray(near * 0.5**alike)

    def features_of(self, choices: np.ndarray) -> np.ndarray:
        """Returns features of any choices, in which a linear model changes smoothly with an amount."""
        return np.concatenate([self._likeness(each) @ self._whitening for each in _pieces(choices)])

    def nearest(self, choices: np.ndarray) -> np.ndarray:
        """Returns the place of the option that stands for each choice, or -1 for picks that are too rare for one."""
        return np.concatenate([self._nearest(each, self.choices) for each in _pieces(choices)])

    def _nearest(self, choices: np.ndarray, among: np.ndarray) -> np.ndarray:
        squares = np.zeros((len(choices), len(among)))
        for column in range(choices.shape[1]):
            gaps = (choices[:, column, None] - among[:, column]) / self._unit[column]
            squares += np.where(gaps, np.inf, 0) if column < self._picks else np.square(gaps)
        return np.where(np.isfinite(squares.min(1)), squares.argmin(1), -1)

    def groups(self) -> np.ndarray:
        """Numbers groups of options that count as one action where a policy is compared with the log."""
        if self._actions.is_discrete:
            return np.arange(len(self))
        levels = max(round(_MOST_COARSE_LEVELS ** (1 / (self._actions.width - self._picks))), 2)
        amounts = ((self.choices - self.choices.min(0)) / self._unit / 2 * levels).astype(int).clip(0, levels - 1)
        cells = np.hstack([self.choices[:, : self._picks], amounts[:, self._picks : self._picks + 3]])
        return np.unique(cells, axis=0, return_inverse=True)[1].ravel()

    def legal(self, mask: np.ndarray | None, rows: int) -> np.ndarray:
        """Returns `[rows, options]` flags."""
        if mask is None or not self._actions.discrete:
            return np.ones((rows, len(self)), bool)
        places = self.choices[:, : self._picks].astype(int) + self._actions.discrete.offsets
        return np.asarray((mask.reshape(rows, -1) > 0)[:, places].all(2))


def _pieces(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _PIECE)
