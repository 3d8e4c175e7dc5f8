"""What each played episode has cost."""

import math

from tfq.config.settings import Budget
from tfq.core.errors import RunError
from tfq.envs.episodes import info_number
from tfq.evaluation.playing import Moment


class Spending:
    """Where a step gives no cost, that is an error, or without `is_strict` it makes the total NaN."""

    def __init__(self, budget: Budget, is_strict: bool = True) -> None:
        self._budget, self._is_strict, self.totals = budget, is_strict, list[float]()

    def see(self, moment: Moment) -> None:
        if not moment.step:
            self.totals.append(0.0)
        elif math.isfinite(cost := info_number(moment.info, self._budget.key)) or not self._is_strict:
            self.totals[-1] += cost
        else:
            raise RunError(self._budget.lack)
