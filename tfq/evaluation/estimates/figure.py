"""One estimate, with what its interval is made of."""

from typing import NamedTuple

import numpy as np

from tfq.core.intervals import Interval, around


class Figure(NamedTuple):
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

    @property
    def ci95(self) -> Interval:
        low, high = around(self.estimate, self.shares, self.worth, self.unseen)
        error = float(np.linalg.norm(self.shares))
        return low - self.raised * error, high + self.lowered * error

    def minus(self, other: "Figure") -> "Figure":
        return Figure(
            self.estimate - other.estimate,
            self.shares - other.shares,
            min(self.worth, other.worth),
            max(self.unseen, other.unseen),
            self.leverage - other.leverage,
            self.raised + other.lowered,
            self.lowered + other.raised,
        )
