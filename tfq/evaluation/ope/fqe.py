"""Fitted Q evaluation (Le et al. 2019), backwards from the longest episode's last step.

Q is linear in its parameters, so each fit is exact, and can be repeated without each tenth of the episodes. That gives
the interval (the jackknife), and for each row values that have not seen it.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.fqe_ridge import RidgeQ
from tfq.evaluation.ope.fqe_tabular import TabularQ, recurring_states
from tfq.evaluation.ope.importance_sampling import PointEstimate

_FOLDS = 10
# Off the logged policy, a linear fit can feed on itself. A stiffer one is less free to.
_STIFFNESSES = (1e-5, 1e-3, 1e-2, 1e-1, 1.0)

Step = Callable[[np.ndarray], np.ndarray]


class QFunction(Protocol):
    """Q, as something that is linear in its parameters."""

    def fit(self, left_out: int, stiffness: float) -> tuple[np.ndarray, Step]:
        """Returns the reward's parameters, and the map from those of Q to those of the next step's value."""

    def q_values(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Returns the values of the logged actions."""

    def values(self, rows: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Returns the values of the policy's actions."""


class FittedQ(NamedTuple):
    """The estimate, and for each row the values from a fit that has not seen its episode."""

    figure: PointEstimate  # with a share for each fold
    q_values: np.ndarray
    values: np.ndarray
    is_sound: bool
    possible: tuple[float, float]  # the returns that the logged rewards allow


def folds_of(log: Dataset) -> np.ndarray:
    """Returns each episode's fold, which its copies share."""
    return np.random.default_rng(0).permutation(log.clusters.max() + 1)[log.clusters] % _FOLDS


def fitted_q(log: Dataset, choices: np.ndarray, gamma: float) -> FittedQ:
    by_episode, firsts = folds_of(log), log.starts[:-1]
    fold, states = by_episode.repeat(np.diff(log.starts)), recurring_states(log)
    weights = _weights_as_moves(log)
    q: QFunction
    q = RidgeQ(log, choices, fold, weights) if states is None else TabularQ(log, states, choices, fold, weights)
    onwards = gamma * _going_on(log)
    steps_left = np.ones(len(onwards))
    for age in reversed(range(len(onwards) - 1)):
        steps_left[age] += onwards[age] * steps_left[age + 1]
    lowest, highest = min(log.reward.min(), 0) * steps_left, max(log.reward.max(), 0) * steps_left
    reach = 2 * (highest[0] - lowest[0])

    def first_values(left_out: int, stiffness: float, visit: Callable[[int, np.ndarray], None]) -> np.ndarray:
        rewards, step = q.fit(left_out, stiffness)
        parameters = np.zeros_like(rewards)
        with np.errstate(all="ignore"):
            for age in reversed(range(len(onwards))):
                parameters = rewards + onwards[age] * step(parameters)
                visit(age, parameters)
            return q.values(firsts[by_episode != left_out], parameters)

    for stiffness in _STIFFNESSES:
        whole = first_values(-1, stiffness, lambda *_: None)
        if is_sound := bool((np.abs(whole) <= reach).all()):
            break
    q_values, values, without = np.zeros(len(fold)), np.zeros(len(fold)), []

    def possible(found: np.ndarray, age: int) -> np.ndarray:
        return np.nan_to_num(found).clip(lowest[age], highest[age])

    for left_out in range(count := int(by_episode.max()) + 1) if by_episode.any() else ():
        rows = np.flatnonzero(log.has_action & (fold == left_out))
        by_age = np.split(rows[log.ages[rows].argsort(kind="stable")], np.bincount(log.ages[rows]).cumsum())[:-1]

        def visit(age: int, parameters: np.ndarray, by_age: list[np.ndarray] = by_age) -> None:
            if age < len(by_age):
                q_values[by_age[age]] = possible(q.q_values(by_age[age], parameters), age)
                values[by_age[age]] = possible(q.values(by_age[age], parameters), age)

        without.append(possible(first_values(left_out, stiffness, visit), 0).mean())
    # One episode leaves nothing to compare, so any return is possible.
    shares = (np.mean(without) - np.array(without)) * (count - 1) / count if without else np.zeros(1)
    figure = PointEstimate(float(possible(whole, 0).mean()), shares, len(shares), 0.0 if without else reach / 25)
    return FittedQ(figure, q_values, values, is_sound, (float(lowest[0]), float(highest[0])))


def _weights_as_moves(log: Dataset) -> np.ndarray:
    """Weighs each row. Where episodes are cut off without a successor, those that terminate would seem too many.

    So they would at the last step of all, whose moves are never needed: it may be a time limit that is not observed.
    """
    is_open, steps = log.has_action & ~log.terminated, log.ages.max() + 1
    followed, at_risk = (np.bincount(log.ages[rows], minlength=steps) for rows in (is_open & log.real, is_open))
    return np.where(log.terminated, (followed / np.maximum(at_risk, 1))[log.ages], log.real)


def _going_on(log: Dataset) -> np.ndarray:
    """Returns for each step the chance that an episode which does not terminate there is not cut off either."""
    steps, is_open = log.ages[log.has_action].max() + 1, log.has_action & ~log.terminated
    at_risk = np.bincount(log.ages[is_open], minlength=steps)
    return np.append(np.bincount(log.ages[log.has_action])[1:], 0) / np.maximum(at_risk, 1)
