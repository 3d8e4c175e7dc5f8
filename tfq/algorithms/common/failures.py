"""Under a cost limit, a failure must not be a way to save.

An episode that ends early costs little. So once the price of cost is high, tripping a plant would pay, whatever the
trip's penalty. Here, a failure is charged what going on would have cost.
"""

import math
from typing import TypedDict

import numpy as np

from tfq.spaces.rollout import Rollout

_REMEMBERED_STEPS = 2_000
# A reward that lies this many deviations below the usual ones is a penalty.
_PENALTY = 3


class FailureChargeState(TypedDict):
    lengths: np.ndarray
    longest: int
    is_ever_cut: bool
    steps: int
    means: np.ndarray


class FailureCharge:
    """A *failure* is a termination that brings a penalty, or that earns less than going on would.

    So reaching a goal is none, and may still save cost.
    """

    def __init__(self, gamma: float, n_envs: int) -> None:
        self._gamma = gamma
        self._lengths = np.zeros(n_envs, np.int64)
        self._longest = self._steps = 0
        self._is_ever_cut = False
        # Of the reward, its square and the cost, over the recent steps that did not terminate.
        self._means = np.zeros(3)

    def of(self, rollout: Rollout, cost: np.ndarray) -> np.ndarray:
        """Returns the charge for each row. It must see every rollout, in order."""
        real, ends = rollout.real, rollout.terminated & rollout.real
        self._note(rollout.reward[real & ~ends], cost[real & ~ends])
        self._is_ever_cut |= bool((rollout.truncated & real & ~ends).any())
        lengths = np.empty(real.shape, np.int64)
        for row, is_real in zip(lengths, real, strict=True):
            self._lengths = row[:] = (self._lengths + 1) * is_real
        self._longest = max(self._longest, int(lengths.max()))
        if not ends.any():
            return np.zeros(real.shape)
        missed = self._missed_steps(lengths)
        usual_reward, square, usual_cost = self._means.tolist()
        is_penalty = rollout.reward < usual_reward - _PENALTY * math.sqrt(max(square - usual_reward**2, 0))
        has_failed = ends & (is_penalty | (rollout.reward < usual_reward * (1 + missed)))
        return np.asarray(has_failed * missed * max(usual_cost, 0.0))

    def _missed_steps(self, lengths: np.ndarray) -> np.ndarray:
        """Returns their discounted number. A critic looks past a time limit, so there they never end."""
        left = self._longest - lengths
        if self._gamma == 1:
            return left
        return np.asarray(
            self._gamma * (1 - self._gamma ** (math.inf if self._is_ever_cut else left)) / (1 - self._gamma)
        )

    def _note(self, rewards: np.ndarray, costs: np.ndarray) -> None:
        if added := len(rewards):
            means = np.array([rewards, np.square(rewards, dtype=float), costs]).mean(1)
            self._means = self._means + added / (added + self._steps) * (means - self._means)
            self._steps = min(self._steps + added, _REMEMBERED_STEPS)

    def state(self) -> FailureChargeState:
        return FailureChargeState(
            lengths=self._lengths,
            longest=self._longest,
            is_ever_cut=self._is_ever_cut,
            steps=self._steps,
            means=self._means,
        )

    def restore(self, state: FailureChargeState) -> None:
        self._lengths, self._longest, self._is_ever_cut = state["lengths"], state["longest"], state["is_ever_cut"]
        self._steps, self._means = state["steps"], state["means"]
