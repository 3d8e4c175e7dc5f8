"""One estimate, with what its interval is made of."""

from typing import NamedTuple

import numpy as np

from tfq.core.intervals import around


class Figure(NamedTuple):
    """As `around` takes them. Two whose shares are of the same episodes can be set against each other."""

    estimate: float
    shares: np.ndarray
    worth: float
    unseen: float = 0.0

    @property
    def ci95(self) -> tuple[float, float]:
        return around(*self)

    def minus(self, other: "Figure") -> "Figure":
        worth, unseen = min(self.worth, other.worth), max(self.unseen, other.unseen)
        return Figure(self.estimate - other.estimate, self.shares - other.shares, worth, unseen)
