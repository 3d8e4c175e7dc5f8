"""Statistics for a run that starts from another: the old ones, but for the features that have moved since."""

from typing import NamedTuple

import numpy as np

from tfq.replay.normalization import MomentsState, RunningMoments

# The root mean square of a feature in its old deviations: beyond the first it has moved, and beyond the second the
# old weights know nothing of its values.
_MOVED = 3.0
_UNKNOWN = 4.0


class Line(NamedTuple):
    """For each number of an input: what the weights were trained on is `slope` times the new one, plus `intercept`."""

    slope: np.ndarray
    intercept: np.ndarray


def moved_features(old: RunningMoments, new: RunningMoments, narrowest: float) -> np.ndarray:
    """Finds those that have begun to change, lie far out, or have shrunk below `narrowest` of their deviation."""
    was_constant, is_constant = old.inverse_deviation == 0, new.variance == 0
    has_shrunk = ~is_constant & (old.inverse_deviation < narrowest * new.inverse_deviation)
    return np.asarray(np.where(was_constant, ~is_constant, (_size(old, new) > _MOVED) | has_shrunk))


def line_between(old: RunningMoments, new: RunningMoments, moved: np.ndarray) -> Line:
    """What keeps the policy as it is, where it knows the values.

    Far beyond those, keeping it would leave most units dead or saturated, and it would learn less than a new network.
    So there the weights take the feature as it is standardised now, as after a change of unit.
    """
    is_kept = moved & (_size(old, new) <= _UNKNOWN)
    slope = old.inverse_deviation / np.where(new.inverse_deviation > 0, new.inverse_deviation, np.inf)
    return Line(np.where(is_kept, slope, 1), np.where(is_kept, _shift(old, new) * old.inverse_deviation, 0))


def refitted(old: RunningMoments, new: RunningMoments, moved: np.ndarray) -> MomentsState:
    """Returns a state in the manner of `new`, under which the other features are standardised as they were."""
    if not moved.any() and (old.resting is None) == (new.resting is None):
        return old.state()
    state = new.state() | {"count": old.count}
    variance = np.divide(1, np.square(old.inverse_deviation), np.zeros(moved.shape), where=old.inverse_deviation > 0)
    if new.resting is not None and new.rows_at_rest is not None:
        at_rest = np.zeros(moved.shape, np.int64) if old.rows_at_rest is None else old.rows_at_rest
        variance = variance * np.maximum(old.count - at_rest, 1) / old.count
        state["resting"] = np.where(moved, new.resting, old.mean if old.resting is None else old.resting)
        state["rows_at_rest"] = np.where(moved, new.rows_at_rest * (old.count / new.count), at_rest).astype(np.int64)
    if new.origin is not None:
        state["origin"] = np.where(moved, new.origin, _origin(old))
    return state | {"mean": np.where(moved, new.mean, old.mean), "variance": np.where(moved, new.variance, variance)}


def _size(old: RunningMoments, new: RunningMoments) -> np.ndarray:
    return np.asarray(np.sqrt(np.square(_shift(old, new)) + new.variance) * old.inverse_deviation)


def _shift(old: RunningMoments, new: RunningMoments) -> np.ndarray:
    return np.asarray(new.mean - old.mean + (_origin(new) - _origin(old)))


def _origin(moments: RunningMoments) -> np.ndarray:
    return np.zeros(moments.mean.shape, np.int64) if moments.origin is None else moments.origin
