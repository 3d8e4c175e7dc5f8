"""How each input was distributed in training: the shares of a few bins, which hold no row's own values."""

from typing import NotRequired, TypedDict

import numpy as np

from tfq.replay.input_sample import SampleState
from tfq.spaces.observation_columns import Column, columns_of, round_cuts
from tfq.spaces.observations import ObservationSpec

FEWEST_ROWS = 200
"""The shares of fewer rows differ too much by chance."""
_BINS = 10


class InputDistribution(TypedDict):
    """A number has a bin below each cut, one above the last, and one for missing values.

    A category has a bin for each of `commonest`, which are indices into its categories, and one for all others.
    """

    cuts: NotRequired[list[float]]
    commonest: NotRequired[list[int]]
    shares: list[float]


def distributions_of(spec: ObservationSpec, sample: SampleState | None) -> dict[str, InputDistribution]:
    """Returns one for each sampled column that `spec` has, by its name."""
    if not sample or len(sample["values"]) < FEWEST_ROWS:
        return {}
    values = dict(zip(sample["columns"], sample["values"].T, strict=True))
    return {each.name: _distribution_of(each, values[each.name]) for each in columns_of(spec) if each.name in values}


def _distribution_of(column: Column, values: np.ndarray) -> InputDistribution:
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    if column.leaf.categories:
        commonest = np.argsort(-counts, kind="stable")[:_BINS]
        shares = np.append(counts[commonest], len(values) - counts[commonest].sum()) / len(values)
        return {"commonest": distinct[commonest].astype(int).tolist(), "shares": shares.round(4).tolist()}
    # An input that never changed gets a bin of its own value, so that a move to either side shows.
    cuts = [each + step for each in distinct[:1].tolist() for step in (0, 1e-6 * max(abs(each), 1e-6))]
    if len(distinct) > 1:
        cuts = round_cuts(known, _BINS)
    return {"cuts": cuts, "shares": (counts_between(column, cuts, values) / len(values)).round(4).tolist()}


def counts_between(column: Column, cuts: list[float], values: np.ndarray) -> np.ndarray:
    """Counts numbers in the bins of an `InputDistribution`."""
    places = np.searchsorted([column.as_stored(each) for each in cuts], values, "right")
    return np.bincount(places + np.isnan(values), minlength=len(cuts) + 2)
