"""Pessimistic fitted Q iteration (Jin et al. 2021)."""

import numpy as np

from tfq.regression.action_values import LinearQ, Steps
from tfq.regression.options import Options


def pessimistic_values(
    q: LinearQ, steps: Steps, options: Options, legal: np.ndarray, backups: int, pessimism: float
) -> np.ndarray:
    """Returns `[states, options]`: each value less `pessimism` standard errors, and far less for an illegal one.

    Values that feed on themselves fit ever worse, which raises their errors. That keeps them from running away.
    """
    uncertainty, barred = q.uncertainty(), np.where(legal, 0, 1e9).astype(np.float32)
    # Only the differences within a state count, or a seldom seen state would seem a good one to end an episode in.
    uncertainty -= (uncertainty + barred).min(1, keepdims=True).clip(max=uncertainty.max())
    weights, values, fitted = np.zeros(q.size), np.zeros(len(legal), np.float32), np.zeros(len(steps.rows))
    lowest = barred
    for _ in range(backups):
        targets = steps.targets(values)
        weights = q.refit(weights, targets - fitted)
        parts = q.parts(weights)
        fitted = parts.of(q.logged)[steps.rows]
        lowest = parts.of_options(options) - uncertainty * np.float32(pessimism * (targets - fitted).std()) - barred
        values = np.where(legal.any(1), lowest.max(1), 0)
    return lowest
