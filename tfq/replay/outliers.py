"""Values so far from all others that they would flatten a standardised column, such as 999999999 for "unknown"."""

from typing import TypedDict

import numpy as np

# An outlier lies this many times the width of the usual values beyond them.
_WIDTHS = 20
# Of a feature's different values, the share at each end that may be outliers. One always may.
_SHARE_AT_EACH_END = 0.01
# Of the rows, the share that may hold outliers which all differ. In play, more than that and a few prove a move.
_SHARE_OF_ROWS = 0.001
_FEW = 3
# In play, these show what is usual.
FIRST_ROWS = 256
# A reward is a mistake if it is this many times as large as every other, of at least so many that are not 0.
REWARD_RATIO = 10_000
_FEWEST_REWARDS = 100


class UsualRange(TypedDict):
    """Each feature's range. An outlier counts where it differs from the last, so a code for "unknown" counts once."""

    low: np.ndarray
    high: np.ndarray
    outliers: np.ndarray
    last_outlier: np.ndarray


def usual_range(rows: np.ndarray) -> UsualRange:
    """It does not matter how often a code or a resting value occurs."""
    ends = np.array([_usual_ends(np.sort(column)) for column in rows.reshape(len(rows), -1).T], rows.dtype)
    low, high = (np.array(end.reshape(rows.shape[1:])) for end in ends.reshape(-1, 2).T)
    return UsualRange(low=low, high=high, outliers=np.zeros(low.shape, np.int64), last_outlier=low)


def _usual_ends(ordered: np.ndarray) -> np.ndarray:
    """Distances are from the narrower core: the different values without their ends, or the rows without theirs."""
    if not len(ordered := ordered[~np.isnan(ordered)]):
        return np.zeros(2)
    values, rows = np.unique(ordered), int(_SHARE_OF_ROWS * len(ordered))
    spared = max(1, int(_SHARE_AT_EACH_END * len(values)))
    cores = [values[spared:-spared]] if len(values) > 3 else [values[:2], values[-2:]]
    cores.append(ordered[rows : len(ordered) - rows])
    core = min(cores, key=lambda each: float(each[-1]) - float(each[0]) or np.inf)
    return values[~_is_far(values, core[0], core[-1])][[0, -1]]


def _is_far(rows: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Nothing is far from a feature that has never changed."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    margin = _WIDTHS * (high - low)
    return np.asarray((margin > 0) & ((rows < low - margin) | (rows > high + margin)))


def without_outliers(rows: np.ndarray, usual: UsualRange) -> np.ndarray:
    """Each counts as the nearest usual value. If there is none, these are the same rows."""
    is_far = _is_far(rows, usual["low"], usual["high"])
    return np.where(is_far, rows.clip(usual["low"], usual["high"]), rows) if is_far.any() else rows


def widened(usual: UsualRange, rows: np.ndarray, rows_so_far: int) -> UsualRange:
    """Widens the range by new rows that are near it, and by outliers once they are too many to be mistakes."""
    low, high, outliers, last = usual["low"], usual["high"], usual["outliers"], usual["last_outlier"]
    if not ((rows < low) | (rows > high)).any():
        return usual
    is_far = _is_far(rows, low, high)
    for index in np.flatnonzero(is_far.reshape(len(rows), -1).any(1)):
        outliers = outliers + (is_far[index] & (rows[index] != last))
        last = np.where(is_far[index], rows[index], last)
    has_moved = outliers > _FEW + _SHARE_OF_ROWS * rows_so_far
    taken = np.where(is_far & ~has_moved, low, rows)
    return UsualRange(
        low=np.asarray(np.minimum(low, taken.min(0))),
        high=np.asarray(np.maximum(high, taken.max(0))),
        outliers=np.where(has_moved, 0, outliers),
        last_outlier=last,
    )


def outlying_reward(rewards: np.ndarray) -> int | None:
    """The row of a lone one. Large rewards that recur are what a policy has to weigh, however rare they are."""
    sizes = np.abs(rewards)
    if np.count_nonzero(sizes) <= _FEWEST_REWARDS:
        return None
    row = int(sizes.argmax())
    return row if np.count_nonzero(sizes > sizes[row] / REWARD_RATIO) == 1 else None
