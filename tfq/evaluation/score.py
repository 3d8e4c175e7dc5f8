"""How good a policy is. The choice of the best policy, the gate and tuning all use this one order."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

# Rewards are float32, so the slightest excess times this lies below any return.
_FOR_EXCESS = -1e100


@dataclass(frozen=True)
class Score:
    """A policy's score. The greater of two scores is the better, so `max` and `sorted` work on them.

    A score that keeps its cost limit beats every score that breaks it. Of two that keep it, the higher value wins.
    Of two that break it, the cheaper wins.

    Attributes:
        value: The mean return, or whatever stands for it where nothing is played. Higher is better.
        cost: The mean cost of an episode, if it was measured.
        cost_limit: The highest cost that is allowed, if there is one.
    """

    value: float
    cost: float | None = None
    cost_limit: float | None = None

    @classmethod
    def held_out(cls, error: float, gain: float | None = None) -> Self:
        """Scores a policy on held-out steps. The gain is preferred, since errors compare only within one run."""
        return cls(-error if gain is None else gain)

    @classmethod
    def mean(cls, scores: Sequence[Self]) -> Self:
        """Averages one or more scores under the same limit."""
        costs = [each.cost for each in scores if each.cost is not None]
        return cls(fmean(each.value for each in scores), fmean(costs) if costs else None, scores[0].cost_limit)

    @property
    def excess(self) -> float:
        """How far the cost lies above its limit, or 0 if it does not."""
        if self.cost is None or self.cost_limit is None:
            return 0.0
        return max(0.0, self.cost - self.cost_limit)

    @property
    def keeps_limit(self) -> bool:
        """Whether the cost is within its limit. It is where there is none."""
        return not self.excess

    @property
    def rank(self) -> float:
        """The order as one number, for an optimiser that only compares numbers. Within the limit, it is the value."""
        return self.value if self.keeps_limit else _FOR_EXCESS * self.excess

    def __lt__(self, other: Self) -> bool:
        return self.rank < other.rank

    def __le__(self, other: Self) -> bool:
        return self.rank <= other.rank

    def __str__(self) -> str:
        if self.cost is None:
            return f"{self.value:.6g}"
        return f"{self.value:.6g} at a cost of {self.cost:.6g}" + ("" if self.keeps_limit else ", above cost_limit")
