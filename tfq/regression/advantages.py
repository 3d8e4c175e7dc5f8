"""A policy's gain over the logger: the logger's advantages, summed over the states that the policy visits.

That is the performance difference lemma (Kakade and Langford 2002). The logger's own values are fitted on its own
steps, so they cannot run away as another policy's do. The visits are marginalised importance weights, whose variance
does not grow with the length of an episode as that of a product of ratios does.
"""

import numpy as np

from tfq.regression.action_values import LinearQ, Steps

# The chance that the model follows the policy for another step. Otherwise it starts anew from a logged state.
_REACH, _STEPS_FOLLOWED = 0.95, 60


class Advantages:
    def __init__(self, q: LinearQ, steps: Steps, logged: np.ndarray, backups: int) -> None:
        """`logged` has the features of the logger's action in each state."""
        self._q, self._steps, self._logged, self._backups = q, steps, logged, backups
        self._moves = steps.discounts > 0
        weights, self._own = np.zeros(q.size), np.zeros(len(logged))
        for _ in range(backups):
            targets = steps.targets(self._own)
            weights = q.refit(weights, targets - self._own[steps.rows])
            self._values = q.parts(weights)
            self._own = self._values.of(logged)
        self.errors = targets - self._own[steps.rows]

    def of(self, actions: np.ndarray) -> np.ndarray:
        """Returns for each state what it gains to take the action with these features once, in place of the logged."""
        return np.asarray(self._values.of(actions) - self._own)

    def visits(self, actions: np.ndarray, ages: np.ndarray, logged_visits: np.ndarray) -> np.ndarray:
        """Returns how often an episode of the policy is in a state like each one, when the logger's are as given."""
        is_first = ages == 0
        arriving = logged_visits * np.where(is_first, 1, 1 - _REACH) / is_first.sum()
        total, everywhere = arriving.copy(), np.arange(len(ages))
        for _ in range(_STEPS_FOLLOWED if self._moves.any() else 0):
            # As a flow without negative parts, it cannot grow.
            leaving = self._leaving(self._q.moments(everywhere, arriving, actions)).clip(0)
            leaving *= arriving.sum() / (leaving.sum() or 1)
            arriving = np.zeros(len(ages))
            arriving[self._steps.rows[self._moves] + 1] = (_REACH * leaving * self._steps.discounts)[self._moves]
            total += arriving
        is_cut_off = np.count_nonzero(~self._moves) < is_first.sum() / 2
        # The flow knows of no time limit.
        return np.asarray(total * logged_visits.sum() / is_first.sum() / total.sum() if is_cut_off else total)

    def weights(self, visits: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns how far the gain moves with each step's reward, and so with its part of `errors`."""
        steps, moves = self._steps, self._moves
        moments = self._q.moments(np.arange(len(visits)), visits, actions - self._logged)
        # The shared part of the values is the same for both actions.
        moments[: self._q.shared_size] = 0
        total = np.zeros(len(steps.rows))
        for _ in range(self._backups):
            total += (leaving := self._leaving(moments))
            moments = self._q.moments(steps.rows[moves] + 1, (leaving * steps.discounts)[moves], self._logged)
        return total

    def _leaving(self, moments: np.ndarray) -> np.ndarray:
        """Returns the weights with which the logged steps stand for states and actions that have these moments."""
        return np.asarray(self._q.parts(self._q.solve(moments)).of(self._logged)[self._steps.rows], float)
