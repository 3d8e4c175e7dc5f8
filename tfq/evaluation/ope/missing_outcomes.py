"""Bounds on an estimate that hold whatever the decisions without an outcome have earned (Manski 1990)."""

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.importance_sampling import PointEstimate
from tfq.utils.statistics import Interval


class MissingOutcomes:
    """A missing reward may be 0, or anything between the lowest and the highest that was seen."""

    def __init__(self, log: Dataset, seen: np.ndarray) -> None:
        self.rows = np.flatnonzero(log.is_unpaid)
        self.rewards = min(float(seen.min()), 0.0), max(float(seen.max()), 0.0)
        self._episodes = log.episode_of(self.rows)
        self._stand_ins = log.reward[self.rows].astype(float)

    @property
    def doubt(self) -> str:
        return (
            f"The result depends on what the {len(self.rows):,} decisions without an outcome have earned, which may be "
            f"anything from {self.rewards[0]:.6g} to {self.rewards[1]:.6g}. Add their outcomes, or say what silence "
            "means with --missing-reward."
        )

    def worst(self, figure: PointEstimate) -> PointEstimate:
        return self._with(figure, np.where(figure.leverage > 0, *self.rewards))

    def best(self, figure: PointEstimate) -> PointEstimate:
        return self._with(figure, np.where(figure.leverage < 0, *self.rewards))

    def bounds(self, figure: PointEstimate) -> Interval:
        return self.worst(figure).ci95[0], self.best(figure).ci95[1]

    def _with(self, figure: PointEstimate, rewards: np.ndarray) -> PointEstimate:
        if not figure.leverage.any():
            return figure
        changes = np.bincount(self._episodes, figure.leverage * (rewards - self._stand_ins), len(figure.shares))
        shares = figure.shares + changes - changes.mean()
        return figure._replace(estimate=figure.estimate + float(changes.sum()), shares=shares)
