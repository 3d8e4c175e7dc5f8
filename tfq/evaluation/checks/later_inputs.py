"""Finding an input of a log that was only known after the decision, because the action shows in it.

Weigh each row that took some action by 1 over its probability. Those rows then stand for all rows (Horvitz and
Thompson 1952), so a segment that was settled before the decision weighs as much as it has rows. It weighs less where
the action was ruled out. It weighs more only if the action has moved rows into it.
"""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.spaces.action_columns import bin_counts, binned
from tfq.spaces.observation_columns import Segments, columns_of, segments_of

# The chance that a sound log is accused, over all its inputs together.
_FALSE_ALARM = 0.001
# A smaller excess may come from probabilities that were rounded.
_SMALLEST_EXCESS = 0.05
_SEGMENTS, _PARTS_OF_A_RANGE, _MOST_COMPONENTS, _MOST_NAMED = 5, 3, 8, 5
_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 200_000, 5_000, 2**22


class _Arms(NamedTuple):
    """The rows, split by one component of their action."""

    of_row: np.ndarray
    weights: np.ndarray  # each arm's add up to the number of rows at most

    @property
    def size(self) -> int:
        return int(self.of_row.max()) + 1


class _Excess(NamedTuple):
    errors: float  # how many standard errors it is
    sentence: str


def later_inputs(log: Dataset) -> Iterator[str]:
    """Yields one message that names them all, if there are any. Without probabilities, nothing can be told."""
    if log.probability is None:
        return
    columns = [each for each in columns_of(log.spec.observations) if not each.is_mean]
    rows = np.flatnonzero(log.has_action)
    if len(rows) > (most := int(np.clip(_MOST_NUMBERS // max(len(columns), 1), _FEWEST_ROWS, _MOST_ROWS))):
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    all_arms = list(_arms_of(log, rows))
    largest, tests = dict[str, _Excess](), 0
    for column in columns if all_arms else ():
        name = column.leaf.name
        segments = segments_of(column, column.values({name: log.observation[name][rows]}), _SEGMENTS)
        largest[column.name] = max(_largest_excess(segments, arms) for arms in all_arms)
        tests += len(segments.labels) * sum(arms.size for arms in all_arms)
    threshold = -NormalDist().inv_cdf(_FALSE_ALARM / max(tests, 1)) * log.design_effect**0.5
    if names := [
        name for name in sorted(largest, key=largest.__getitem__, reverse=True) if largest[name].errors > threshold
    ]:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        yield (
            f"The action predicts {', '.join(map(repr, names[:_MOST_NAMED]))}{more}, beyond what its probability "
            f"explains. {largest[names[0]].sentence} An input that was only known after the decision must be left out "
            "of the observation. If it was known before, the logged probabilities are wrong."
        )


def _arms_of(log: Dataset, rows: np.ndarray) -> Iterator[_Arms]:
    assert log.probability is not None
    actions, choice, probability = log.spec.actions, log.choice[rows], log.probability[rows]
    # Parts of a range of whole numbers differ in size.
    if actions.is_rounded:
        return
    uniform = np.exp(actions.uniform(None).log_prob(actions.to_env(choice, np)))
    ratios = uniform / probability
    if actions.box:
        # A rule's own action has a probability, 1 - epsilon, and no density. Nor has one that was clipped to a bound.
        is_own = (probability == 1) | np.isclose((1 - probability) * uniform, probability.min(), rtol=1e-3, atol=0)
        ratios *= ~is_own & (np.abs(choice[:, -actions.box.width :]) < 1).all(1)
    parts, counts = binned(actions, choice, _PARTS_OF_A_RANGE).T, bin_counts(actions, _PARTS_OF_A_RANGE)
    for of_row, count in zip(parts[:_MOST_COMPONENTS], counts, strict=False):
        arms, weights = np.unique(of_row, return_inverse=True)[1], ratios * count
        # Probabilities that are too low in all rows alike say nothing of any one input.
        yield _Arms(arms, weights / np.maximum(np.bincount(arms, weights) / len(rows), 1)[arms])


def _largest_excess(segments: Segments, arms: _Arms) -> _Excess:
    count, weights = len(segments.labels), arms.weights
    cells, sizes = arms.of_row * count + segments.of_row, np.bincount(segments.of_row)
    weight, variance = (
        np.bincount(cells, each, arms.size * count).reshape(-1, count)
        for each in (weights, weights * np.abs(weights - 1))
    )
    errors = (weight - (1 + _SMALLEST_EXCESS) * sizes) / np.sqrt(variance + 1)
    arm, segment = np.unravel_index(errors.argmax(), errors.shape)
    return _Excess(
        float(errors[arm, segment]),
        f"{segments.column.name!r} is {segments.labels[segment]:.40} in {sizes[segment] / len(cells):.1%} of all rows, "
        f"but in {weight[arm, segment] / len(cells):.1%} after one of the actions.",
    )
