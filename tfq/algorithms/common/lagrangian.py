"""The price of cost under a budget: a Lagrange multiplier with proportional and integral control (Stooke et al. 2020).

It needs no tuning, since nothing in it has a unit. The excess is a share of the limit, time is a share of the run, and
costs reach the learner at the size of its rewards.
"""

import math
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from tfq.algorithms.common.failures import FailureCharge, FailureChargeState
from tfq.config.groups import BudgetSettings
from tfq.config.settings import Budget, Settings
from tfq.spaces.rollout import COST, Rollout
from tfq.utils.errors import RunError

MULTIPLIER, COST_SCALE = "cost multiplier", "cost scale"
"""In `Clock.scheduled`. The learner divides costs by the scale."""

_PROPORTIONAL, _INTEGRAL = 1.0, 30.0
# Steps are in proportion to the multiplier plus this, so that it can both leave 0 and grow large.
_FLOOR, _LARGEST = 0.3, 1000.0
_REMEMBERED_EPISODES = 10


class MultiplierState(TypedDict):
    open: np.ndarray
    is_open: np.ndarray
    recent: float | None
    integral: float
    cost_squares: float
    reward_squares: float
    largest: float
    failures: NotRequired[FailureChargeState]


class Multiplier:
    def __init__(self, settings: Settings, budget: Budget) -> None:
        self._budget = budget
        self._expected_steps = settings.expected_steps
        self._open, self._is_open = np.zeros(settings.all_envs), np.zeros(settings.all_envs, bool)
        self._recent: float | None = None  # the mean of the latest episodes' costs
        self._integral = self._cost_squares = self._reward_squares = self._largest = 0.0
        charges = isinstance(settings, BudgetSettings) and settings.charge_failures
        self._failures = FailureCharge(settings.gamma, settings.all_envs) if charges else None

    def observe(self, rollout: Rollout, played: Rollout, step: int) -> Rollout:
        """With each step's cost among its extras."""
        key, real = self._budget.key, played.real
        cost = np.where(real, played.info[key][1:], 0)
        if not np.isfinite(cost).all():
            raise RunError(self._budget.lack)
        self._cost_squares += float(np.square(cost).sum())
        self._reward_squares += float(np.square(rollout.reward[real], dtype=float).sum())
        self._note(self._finished(cost, real))
        # One rollout may be longer than the whole of a short run.
        length = max(self._expected_steps(step), added := int(np.count_nonzero(real)))
        moved = _INTEGRAL * self._excess * added / length
        self._integral = float(np.clip((self._integral + _FLOOR) * math.exp(moved) - _FLOOR, 0, _LARGEST))
        shown = {"train/cost_multiplier": self.value} | (
            {} if self._recent is None else {"rollout/ep_cost_mean": self._recent}
        )
        if self._failures:
            cost = cost + self._failures.of(rollout, cost)
        return replace(
            rollout, extras=rollout.extras | {COST: cost.astype(np.float32)}, summaries=rollout.summaries | shown
        )

    def _finished(self, cost: np.ndarray, real: np.ndarray) -> list[float]:
        totals = []
        for row, is_real in zip(cost, real, strict=True):
            totals += self._open[self._is_open & ~is_real].tolist()
            self._open, self._is_open = (self._open + row) * is_real, is_real.copy()
        return totals

    def _note(self, totals: list[float]) -> None:
        if totals:
            mean, share = float(np.mean(totals)), len(totals) / (len(totals) + _REMEMBERED_EPISODES)
            self._recent = mean if self._recent is None else self._recent + share * (mean - self._recent)
            self._largest = max(self._largest, abs(self._recent))

    @property
    def _excess(self) -> float:
        """A limit of 0 has no size, so there the largest mean so far gives one."""
        if self._recent is None:
            return 0.0
        unit = abs(self._budget.limit) or 0.1 * self._largest or 1.0
        return float(np.clip((self._recent - self._budget.limit) / unit, -1, 1))

    @property
    def value(self) -> float:
        return max(0.0, (self._integral + _FLOOR) * math.exp(_PROPORTIONAL * self._excess) - _FLOOR)

    def scheduled(self, reward_scale: float) -> dict[str, float]:
        has_both = self._cost_squares and self._reward_squares
        ratio = math.sqrt(self._cost_squares / self._reward_squares) if has_both else 1.0
        return {MULTIPLIER: self.value, COST_SCALE: ratio * reward_scale}

    def state(self) -> MultiplierState:
        state = MultiplierState(
            open=self._open,
            is_open=self._is_open,
            recent=self._recent,
            integral=self._integral,
            cost_squares=self._cost_squares,
            reward_squares=self._reward_squares,
            largest=self._largest,
        )
        if self._failures:
            state["failures"] = self._failures.state()
        return state

    def restore(self, state: MultiplierState) -> None:
        self._open = state["open"]
        self._is_open = state["is_open"]
        self._recent = state["recent"]
        self._integral = state["integral"]
        self._cost_squares = state["cost_squares"]
        self._reward_squares = state["reward_squares"]
        self._largest = state["largest"]
        if self._failures:
            self._failures.restore(state["failures"])
