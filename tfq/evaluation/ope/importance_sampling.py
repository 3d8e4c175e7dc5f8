"""Importance sampling: weighted per decision (Precup et al. 2000), and doubly robust (Thomas and Brunskill 2016)."""

from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.utils.statistics import Interval, around

# So that the square of a weight is still finite.
_LARGEST_LOG_WEIGHT = 300


class PointEstimate(NamedTuple):
    """The first four fields are as `around` takes them. Two figures of the same episodes can be subtracted."""

    estimate: float
    shares: np.ndarray
    worth: float
    unseen: float = 0.0
    # How far the estimate moves with the reward of each decision that has no outcome.
    leverage: np.ndarray = np.zeros(0)
    # By how many standard errors a choice that was made on the same rows may have raised the estimate, and lowered it.
    raised: float = 0.0
    lowered: float = 0.0
    # Each episode's importance weight, under each policy that the figure is about.
    weights: tuple[np.ndarray, ...] = ()
    # As a `Dataset` has them, if each share is an episode's.
    clusters: np.ndarray | None = None

    @property
    def error(self) -> float:
        """The standard error."""
        return float(np.linalg.norm(pooled(self.shares, self.clusters)))

    @property
    def ci95(self) -> Interval:
        low, high = around(self.estimate, pooled(self.shares, self.clusters), self.worth, self.unseen)
        error = self.error
        return low - self.raised * error, high + self.lowered * error

    def minus(self, other: "PointEstimate") -> "PointEstimate":
        return PointEstimate(
            self.estimate - other.estimate,
            self.shares - other.shares,
            min(self.worth, other.worth),
            max(self.unseen, other.unseen),
            self.leverage - other.leverage,
            self.raised + other.lowered,
            self.lowered + other.raised,
            self.weights + other.weights,
            self.clusters,
        )

    def within(self, is_inside: np.ndarray) -> "PointEstimate":
        """Returns a weighted figure for some of its episodes, chosen by what was known before their first decision."""
        values = self.estimate + len(self.shares) * self.shares[is_inside]
        clusters = None if self.clusters is None else self.clusters[is_inside]
        worth = min(effective_count(pooled(each[is_inside], clusters)) for each in self.weights)
        shares = (values - values.mean()) / len(values)
        unseen = self.unseen * self.worth / max(worth, 1)
        return PointEstimate(float(values.mean()), shares, worth, unseen, clusters=clusters)


def pooled(values: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """Adds up the values of an episode and its copies, which err together (Liang and Zeger 1986)."""
    return values if clusters is None else np.bincount(clusters, values)


def effective_count(weights: np.ndarray) -> float:
    """Returns how many equally weighted episodes these are worth (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def as_logged(log: Dataset, probability: np.ndarray) -> np.ndarray:
    """Returns the policy's probabilities in the log's measure, where a certain action is no point of a density."""
    return np.where(log.probability == 1, probability > 0, probability) if log.spec.actions.has_floats else probability


def ratios_of(log: Dataset, probability: np.ndarray) -> np.ndarray:
    """Returns for each row the policy's probability of the logged action over the logger's."""
    assert log.probability is not None
    return np.divide(as_logged(log, probability), log.probability, np.zeros(len(probability)), where=log.has_action)


class ImportanceWeights:
    """The weights of decisions, episode after episode. One that is over keeps its last weight, and earns nothing."""

    def __init__(self, ratios: np.ndarray, ages: np.ndarray, gamma: float, clusters: np.ndarray | None = None) -> None:
        self._clusters = clusters
        self._ages, self._starts = ages, np.flatnonzero(ages == 0)
        self._lengths = np.diff(self._starts, append=len(ages))
        self._discounts = gamma ** np.arange(self._lengths.max())
        logs, misses = self._running(np.log(np.where(ratios > 0, ratios, 1))), self._running(ratios == 0)
        self._after = np.exp(logs.clip(-_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT)) * (misses == 0)
        self._before = np.where(ages == 0, 1, np.roll(self._after, 1))
        self.final = self._after[self._starts + self._lengths - 1]
        self.effective_episodes = effective_count(pooled(self.final, clusters))

    def _running(self, values: np.ndarray) -> np.ndarray:
        sums = values.cumsum()
        return sums - (sums - values)[self._starts].repeat(self._lengths)

    def importance_sampling(self, rewards: np.ndarray) -> PointEstimate:
        return self._figure(*self._sum(rewards, self._after))

    def doubly_robust(self, rewards: np.ndarray, q_values: np.ndarray, values: np.ndarray) -> PointEstimate:
        (expected, shares), (surprise, others) = (
            self._sum(values, self._before),
            self._sum(rewards - q_values, self._after),
        )
        return self._figure(expected + surprise, shares + others)

    def leverage(self, places: np.ndarray) -> np.ndarray:
        """Returns how far both estimates move with the rewards of those decisions."""
        ages = self._ages[places]
        return self._discounts[ages] * self._after[places] / self._totals(self._after)[ages]

    def _figure(self, estimate: float, shares: np.ndarray) -> PointEstimate:
        return PointEstimate(estimate, shares, self.effective_episodes, weights=(self.final,), clusters=self._clusters)

    def _totals(self, weights: np.ndarray) -> np.ndarray:
        steps = len(self._discounts)
        totals = np.bincount(self._ages, weights) + np.bincount(self._lengths, self.final, steps + 1)[:steps].cumsum()
        return np.where(totals == 0, np.inf, totals)

    def _sum(self, values: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The discounted sum of each step's weighted mean, and each episode's share in its error."""
        ages, totals = self._ages, self._totals(weights)
        means, unit = np.bincount(ages, weights * values) / totals, self._discounts / totals
        afterwards = np.append((unit * means)[::-1].cumsum()[::-1], 0)
        while_on = np.add.reduceat(unit[ages] * weights * (values - means[ages]), self._starts)
        return float(self._discounts @ means), while_on - self.final * afterwards[self._lengths]
