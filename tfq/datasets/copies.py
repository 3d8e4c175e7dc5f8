"""Exact copies of episodes, as a bad join or a file that was loaded twice leaves them. They add no evidence.

In a small world, episodes also repeat by chance, and each of those is evidence. So a repeat counts as a copy only where
chance cannot explain it. Copies stay in the log and are only grouped, so that a wrong guess never moves an estimate.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.hashing import row_hashes
from tfq.datasets.leakage.grid import columns_of, inputs_of

# Fewer different episodes cannot show that a value is rare.
_FEWEST_KINDS = 30
# Of taking any honest repeat in a log for a copy.
_RISK = 0.01
# The chance that a fraction which no other episode has comes up again.
_CHANCE_OF_A_FRACTION = 1e-6
# Prices and their multiples have no more decimals than this, and they recur.
_DECIMALS_OF_A_PRICE = 3
# A few rewards that come up more often than this are rather all that the decision can earn.
_MOST_COPIES_AMONG_FEW_REWARDS = 10


def with_copies_grouped(log: Dataset) -> Dataset:
    inputs = inputs_of(log)
    columns = [each.values for each in columns_of(log, inputs) or ()]
    firsts = log.starts[:-1]
    beginnings = np.sort(row_hashes(each[firsts] for each in columns))
    if np.count_nonzero(np.diff(beginnings)) + 1 not in range(_FEWEST_KINDS, log.episodes):
        return log
    hashes = np.add.reduceat(row_hashes([*columns, log.ages]), firsts)
    _, originals, kinds, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    observed = [each[firsts[originals]] for each in columns[: len(inputs)]]
    decisions = row_hashes(each[firsts[originals]] for each in columns[:-1])
    is_copied = _by_inputs(observed, counts) | _by_reward(log.reward[firsts[originals]], decisions, counts)
    original = np.where(is_copied[kinds], originals[kinds], np.arange(log.episodes))
    if not (count := np.count_nonzero(original != np.arange(log.episodes))):
        return log
    remark = (
        f"{count:,} of {log.episodes:,} episodes are exact copies of others, which chance cannot explain. An episode "
        "and its copies count as one in an interval, and are held out together, but each weighs in means and in "
        "training. If a join or a second import made them, drop them."
    )
    return replace(log, original=original, remarks=[*log.remarks, remark])


def _is_unique(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[places] == 1)


def _by_inputs(observed: Sequence[np.ndarray], counts: np.ndarray) -> np.ndarray:
    """Flags the kinds of episode whose first inputs are too rare to have come up `counts` times.

    Inputs that also come with another action or reward do recur. Where most do, they tell no episodes apart.
    """
    is_own = _is_unique(row_hashes(observed))
    if is_own.mean() < 0.5:
        return np.zeros(len(counts), bool)
    total = counts.sum()
    log_expected = np.full(len(counts), np.log(total))
    for values in observed:
        places = np.unique(values, return_inverse=True)[1]
        alike = np.bincount(places, counts)[places]
        is_rare = (alike == counts) & (values % 1 > 0) if values.dtype.kind == "f" else False
        log_expected += np.log(np.where(is_rare, _CHANCE_OF_A_FRACTION, alike / total))
    # Chernoff's bound on the tail of a Poisson count.
    repeats = np.maximum(counts - 1, 1)
    log_chance = repeats * (1 + log_expected - np.log(repeats))
    return np.asarray(is_own & (log_expected < 0) & (log_chance < np.log(_RISK / len(counts))))


def _by_reward(rewards: np.ndarray, decisions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Flags the kinds whose first reward is a measurement: it has many digits, and the same decision had others."""
    is_fine = ~np.isclose(rewards, rewards.astype(float).round(_DECIMALS_OF_A_PRICE), rtol=1e-6, atol=0)
    is_measured = is_fine & _is_unique(rewards)
    places = np.unique(decisions, return_inverse=True)[1]
    variety = np.bincount(places, is_measured)[places]
    return np.asarray(is_measured & (variety > 2) & (counts <= np.maximum(variety, _MOST_COPIES_AMONG_FEW_REWARDS)))
