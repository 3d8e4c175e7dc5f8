"""Whether logged continuous actions near the policy's can stand for it. Beside a threshold they cannot."""

import numpy as np

from tfq.core.chances import NEAR
from tfq.data.logs.log import Log
from tfq.evaluation.estimates.fitted_q import Fitted

_FEWEST_IN_A_QUARTER = 10


def largest_jump(log: Log, choice: np.ndarray, ratios: np.ndarray, fitted: Fitted, gamma: float) -> float:
    """There is none if near actions all earn alike, or if the fit accounts for how they differ."""
    rows = np.flatnonzero(ratios)
    earned = log.reward + gamma * (log.real & ~log.terminated) * np.roll(fitted.values, -1)
    errors = [(earned - expected)[rows] for expected in (fitted.values, fitted.q_values)]
    by_component = (np.digitize(each, (-NEAR / 2, 0, NEAR / 2)) for each in (log.choice[rows] - choice[rows]).T)
    return max(min(_sure_gap(each, ratios[rows], quarters) for each in errors) for quarters in by_component)


def _sure_gap(values: np.ndarray, weights: np.ndarray, quarters: np.ndarray) -> float:
    """Between the highest and the lowest of the quarters' means, less three errors of each."""
    lows, highs = [-np.inf], [np.inf]
    for quarter in np.flatnonzero(np.bincount(quarters) >= _FEWEST_IN_A_QUARTER):
        own, shares = values[quarters == quarter], weights[quarters == quarter] / weights[quarters == quarter].sum()
        mean = shares @ own
        reach = 3 * np.linalg.norm(shares * (own - mean))
        lows.append(mean - reach)
        highs.append(mean + reach)
    return max(lows) - min(highs)
