"""What a few seeds can tell (Agarwal et al. 2021). Scores lie on the last axis, one for each seed."""

from collections.abc import Callable

import numpy as np

# With fewer seeds, bootstrap intervals are far too narrow, and a rank test can hardly reach 5%.
ENOUGH_SEEDS = 5
_RESAMPLES = 10_000
# A plot resamples every point of every seed, which is too much to hold at once.
_PIECES = 100


def iqm(scores: np.ndarray) -> np.ndarray:
    """Returns the interquartile mean: the mean without the lowest and the highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(-1)


def chance_to_beat(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Returns the probability that a seed of ours scores above a seed of theirs. A tie counts half."""
    # One seed of ours at a time, or memory would grow with the square of the seeds.
    margin = sum(np.sign(score[..., None] - theirs).sum(-1) for score in np.moveaxis(ours, -1, 0))
    return np.asarray(1 + margin / (ours.shape[-1] * theirs.shape[-1])) / 2


def interval(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> np.ndarray:
    """Returns the 95% percentile bootstrap interval, with each sample's seeds drawn independently."""
    random = np.random.default_rng(0)
    picks = [random.integers(each.shape[-1], size=(_PIECES, _RESAMPLES // _PIECES, each.shape[-1])) for each in samples]
    pieces = [
        statistic(*(each[..., picked[piece]] for each, picked in zip(samples, picks, strict=True)))
        for piece in range(_PIECES)
    ]
    return np.percentile(np.concatenate(pieces, -1), [2.5, 97.5], axis=-1)


def p_value(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Runs Mann and Whitney's two-sided test, by random permutations, which ties do not upset."""
    pooled = np.random.default_rng(0).permuted(np.tile(np.concatenate([ours, theirs]), (_RESAMPLES, 1)), axis=1)
    by_luck = chance_to_beat(pooled[:, : len(ours)], pooled[:, len(ours) :])
    return float(np.mean(abs(by_luck - 0.5) >= abs(chance_to_beat(ours, theirs) - 0.5) - 1e-12))
