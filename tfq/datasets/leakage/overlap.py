"""Which episodes of a log a policy has learned from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.leakage.grid import Column, Units, columns_of, found_in
from tfq.datasets.leakage.learned_rows import LearnedRows, luck_grids

# One new log in 4,000 resembles the training rows this much.
_MOST_RESEMBLANCE = 3.5
# Of the rows that are left to judge on.
_MOST_MISSED = 0.01


class Overlap(NamedTuple):
    is_learned: np.ndarray  # for each episode
    is_blurred: bool = False  # whether there are more learned rows, which cannot be told from the others
    resemblance: float = 0.0  # of the others to learned rows, in standard errors

    @classmethod
    def none(cls, log: Dataset) -> Self:
        return cls(np.zeros(log.episodes, bool))

    def plus(self, other: "Overlap") -> "Overlap":
        return Overlap(
            self.is_learned | other.is_learned,
            self.is_blurred or other.is_blurred,
            max(self.resemblance, other.resemblance),
        )


def overlap_with(record: LearnedRows, log: Dataset) -> Overlap:
    columns = columns_of(log, record.inputs)
    if columns is None or len(columns) != len(record.units.centres):
        return Overlap.none(log)
    # Training left out the decisions without an outcome, so they are no row's neighbours.
    rows = np.flatnonzero(log.has_action & ~log.is_unpaid)
    units, matches = _best_reading(record, columns, rows)
    chance = sum(view.chance for view in record.views)
    is_hit, expected = np.asarray(matches.any(0)), chance * len(rows)
    is_learned = np.zeros(log.episodes, bool)
    if is_hit.sum() > expected + 3 * expected**0.5:
        is_learned = _episodes_with(log, rows, is_hit, chance)
    rest = rows[~is_learned[log.episode_of(rows)]]
    if record.luck and log.probability is not None and len(rest):
        situations, decisions = (
            grid.cells(columns, units, rest) for grid in luck_grids(len(record.inputs), len(columns))
        )
        resemblance = record.luck.resemblance(situations, decisions, log.probability[rest])
        return Overlap(is_learned, resemblance > _MOST_RESEMBLANCE, max(resemblance, 0))
    is_clear = is_hit.sum() > 3 * expected + 10
    return Overlap(is_learned, bool(is_clear and not record.luck and _missed(matches) > _MOST_MISSED * len(rest)))


def _best_reading(record: LearnedRows, columns: Sequence[Column], rows: np.ndarray) -> tuple[Units, np.ndarray]:
    """Returns the units in which the most rows are known, and which rows each view knows.

    If columns have been rescaled, the log's own centres and spreads undo that: exactly for the same rows, and nearly
    for a part of them.
    """
    readings = []
    for units in (record.units, Units.of(columns, rows)):
        found = [found_in(view.keys, view.grid.cells(columns, units, rows))[1] for view in record.views]
        readings.append((units, np.reshape(np.array(found, bool), (len(found), len(rows)))))
    # The second has to win clearly, or chance would decide on a new log.
    return readings[1] if readings[1][1].sum() > 1.5 * readings[0][1].sum() + 10 else readings[0]


def _episodes_with(log: Dataset, rows: np.ndarray, is_hit: np.ndarray, chance: float) -> np.ndarray:
    """Flags those with more known rows than a long episode has by chance."""
    episodes = log.episode_of(rows)
    lengths = np.bincount(episodes, minlength=log.episodes)
    expected = chance * lengths
    is_learned = np.bincount(episodes, is_hit, log.episodes) > np.minimum(expected + 5 * expected**0.5, lengths / 2)
    # An episode without any outcome goes with the one before it, so that such episodes keep their share of the rest.
    paid = np.flatnonzero(lengths)
    return is_learned[paid[(paid.searchsorted(np.arange(log.episodes), "right") - 1).clip(0)]]


def _missed(matches: np.ndarray) -> float:
    """Estimates how many learned rows no view knows, from how often each knows those of the others."""
    if len(matches) < 2:
        return 0.0
    share = 1.0
    for view in range(len(matches)):
        by_others = np.delete(matches, view, 0).any(0)
        if by_others.sum() >= 10:
            share *= 1 - matches[view, by_others].mean()
    return float(matches.any(0).sum() * share / max(1 - share, 1e-9))
