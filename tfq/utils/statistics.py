"""The 95% interval of a mean, or of any estimate that is nearly a sum over episodes."""

import math

import numpy as np

_Z = 1.959964

Interval = tuple[float, float]


def student(freedom: float) -> float:
    """Returns the 97.5% quantile of Student's t (Abramowitz and Stegun, 26.7.5). The series fails below 3 degrees."""
    if freedom < 3:
        return 12.706 if freedom < 2 else 4.303
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def around(estimate: float, shares: np.ndarray, count: float, unseen: float = 0.0) -> Interval:
    """`shares` are the episodes' parts in the error, which sum to 0, and `count` is how many they are worth.

    It is Student's interval, made longer on the side of a heavy tail (Hall 1992). `unseen` is the share of one more
    episode, of a kind that may be too rare to have come up.
    """
    count = max(count, 2)
    variance = float(shares @ shares) * count / (count - 1) + unseen**2
    if not variance:
        return estimate, estimate
    error = math.sqrt(variance)
    reach, lean = student(count - 1) * error, float(((shares / error) ** 3).sum()) * (2 * _Z**2 + 1) / 6 * error
    return estimate - reach + min(lean, 0), estimate + reach + max(lean, 0)


def of_mean(values: np.ndarray) -> Interval:
    mean = float(values.mean())
    return around(mean, (values - mean) / len(values), len(values))
