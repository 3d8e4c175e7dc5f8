"""Statistics for a run that starts from another: the old ones, but for the features that have moved since."""

from typing import Any

import numpy as np

from tfq.data.normalizer import RunningMoments

# The root mean square of a feature in its old deviations, beyond which it has moved.
_FARTHEST = 3.0


def moved_features(old: RunningMoments, new: RunningMoments, narrowest: float) -> np.ndarray:
    """Those that have begun to change, lie far out, or have shrunk to less than `narrowest` of their old deviation."""
    shift = new.mean - old.mean + (_origin(new) - _origin(old))
    was_constant, is_constant = old.inverse_deviation == 0, new.variance == 0
    size = np.sqrt(np.square(shift) + new.variance) * old.inverse_deviation
    has_shrunk = ~is_constant & (old.inverse_deviation < narrowest * new.inverse_deviation)
    return np.asarray(np.where(was_constant, ~is_constant, (size > _FARTHEST) | has_shrunk))


def refitted(old: RunningMoments, new: RunningMoments, moved: np.ndarray) -> dict[str, Any]:
    """A state in the manner of `new`, under which the other features are standardised as they were."""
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


def _origin(moments: RunningMoments) -> np.ndarray:
    return np.zeros(moments.mean.shape, np.int64) if moments.origin is None else moments.origin
