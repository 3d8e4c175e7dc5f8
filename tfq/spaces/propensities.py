"""Epsilon-greedy exploration, and the probabilities that a log records for it. For floats they are densities."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfq.spaces.actions import NEAR, ActionSpec
from tfq.spaces.factor import ActionDistribution, Random
from tfq.utils.arrays import NUMPY, Array
from tfq.utils.errors import UsageError

# A float64 draw has 52 bits.
_MOST_WHOLE_NUMBERS = 2**40


def epsilon_greedy(
    own: Callable[[], Any], other: Callable[[], Any], epsilon: float, rows: Array, random: Random, xp: Any = NUMPY
) -> Any:
    """Takes each row from `other` with the probability `epsilon`, and otherwise from `own`.

    Outside a graph, it calls neither unless some row needs it.
    """
    # One draw for each row: a shared one would make all environments explore at the same moments.
    draws = random.random((rows,), np.float64)
    if xp is NUMPY:
        # For a few rows, Python is faster than NumPy.
        listed = draws.tolist()
        if min(listed, default=1) >= epsilon:
            return own()
        if max(listed) < epsilon:
            return other()
    others = other()
    return xp.where(xp.reshape(draws < epsilon, (-1, *[1] * (len(others.shape) - 1))), others, own())


@dataclass(frozen=True)
class EpsilonMixture:
    """The distribution `(1 - epsilon) * own + epsilon * other`."""

    own: ActionDistribution
    other: ActionDistribution
    epsilon: float
    xp: Any

    def sample(self, rows: Array, random: Random) -> Array:
        def own() -> Array:
            return self.own.sample(rows, random)

        def other() -> Array:
            return self.other.sample(rows, random)

        return epsilon_greedy(own, other, self.epsilon, rows, random, self.xp)

    def log_prob(self, action: Array) -> Array:
        own = self.own.log_prob(action) + _log(1 - self.epsilon)
        return self.xp.logaddexp(own, self.other.log_prob(action) + _log(self.epsilon))


def _log(share: float) -> float:
    return math.log(share) if share else -math.inf


def exploring(
    actions: ActionSpec, greedy: Array, mask: Array | None, epsilon: float, xp: Any = NUMPY, reach: float = NEAR
) -> EpsilonMixture:
    """Returns what an export with `explore` draws from, given its greedy actions.

    Floats are drawn near the greedy ones, and never exactly, so that every action has a density.
    """
    return EpsilonMixture(actions.near(greedy, reach, xp), actions.uniform(mask, xp, even=True), epsilon, xp)


def require_explorable(actions: ActionSpec) -> None:
    if not actions.is_bounded:
        raise UsageError("--explore draws from all legal actions, so it needs bounds on each, which this Box lacks.")
    if actions.box and (actions.box.spans[actions.box.is_whole] > _MOST_WHOLE_NUMBERS).any():
        raise UsageError(f"--explore takes up to {_MOST_WHOLE_NUMBERS:,} whole numbers between two bounds.")


def propensity(actions: ActionSpec, action: np.ndarray, own: float, mask: np.ndarray | None, epsilon: float) -> float:
    """Returns what a log records for one action, where `random_action` takes over with the probability `epsilon`.

    `own` is the policy's own probability of that action.
    """
    kept = (1 - epsilon) * own
    # Beside the probability of a single point, a density counts for nothing.
    if not epsilon or (kept and actions.has_floats):
        return kept
    by_luck = math.exp(actions.uniform(None if mask is None else mask[None]).log_prob(action)[0])
    # The last digits are the logarithm's error.
    return as_logged(actions, float(f"{kept + epsilon * by_luck:.14g}"))


def as_logged(actions: ActionSpec, probability: float) -> float:
    """In a log, 1 means that the action was certain. A uniform draw from 0 to 1 has that density too."""
    return 0.999999 if actions.has_floats and abs(probability - 1) < 1e-6 else probability
