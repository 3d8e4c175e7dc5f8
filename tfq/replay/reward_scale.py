"""Bringing rewards to a size that networks can learn from, and learned values back to the environment's units."""

from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from tfq.spaces.rollout import Rollout

# Without it, a reward that never changes would be divided by its rounding errors.
_LEAST_SHARE_OF_SIZE = 0.03
_LONGEST_HORIZON = 1000


class ValueUnits(NamedTuple):
    """A value in the environment's units is `offset` plus `scale` times what the networks give."""

    scale: float = 1.0
    offset: float = 0.0

    def for_learner(self, reward: Any, discount: Any) -> Any:
        """Shapes rewards by a constant potential, which shifts all values alike and so changes no policy."""
        return (reward - self.offset * (1 - discount) if self.offset else reward) / self.scale

    def for_user(self, value: Any) -> Any:
        return value * self.scale + self.offset if self.offset else value * self.scale


class RewardScaleState(TypedDict):
    sums: np.ndarray
    squares: float
    count: int
    means: NotRequired[list[float]]


class RewardScale:
    """The root mean square of discounted reward sums, which the learner divides rewards by.

    It is never below `least`: amplifying would let small penalties drown a sparse reward that has not been found yet.
    """

    def __init__(self, enabled: bool, gamma: float, n_envs: int, least: float = 1.0) -> None:
        self._enabled = enabled
        self._gamma = gamma
        self._least = least
        self._sums = np.zeros(n_envs)
        self._squares = 0.0
        self._count = 0

    @property
    def value(self) -> float:
        return max(self._least, (self._squares / max(self._count, 1)) ** 0.5) or 1.0

    @property
    def units(self) -> ValueUnits:
        return ValueUnits(self.value)

    def add(self, rewards: np.ndarray) -> None:
        """Takes single rewards from a log."""
        if self._enabled:
            self._squares += float(np.square(rewards, dtype=np.float64).sum())
            self._count += len(rewards)

    def observe(self, rollout: Rollout) -> None:
        if self._enabled:
            self._add_sums(np.where(rollout.real, rollout.reward, 0).astype(np.float64), rollout.real)

    def _add_sums(self, rewards: np.ndarray, real: np.ndarray) -> None:
        """Turns `rewards` into discounted sums in place, and counts those."""
        if self._gamma:
            for row, carried in zip(rewards, self._gamma * real, strict=True):
                row += carried * self._sums
                self._sums = row
        self._squares += float(np.square(rewards).sum())
        self._count += int(np.count_nonzero(real))

    def state(self) -> RewardScaleState:
        return {"sums": self._sums, "squares": self._squares, "count": self._count}

    def restore(self, state: RewardScaleState) -> None:
        self._sums, self._squares, self._count = state["sums"], state["squares"], state["count"]


class CenteredRewardScale(RewardScale):
    """Learns values relative to their mean (Naik et al. 2024), so that no unit or constant in the rewards matters.

    With a discount near 1, that mean is far larger than the differences between actions, and would drown them.
    """

    def __init__(self, gamma: float, n_envs: int, forgetting: float) -> None:
        super().__init__(True, gamma, n_envs, least=0.0)
        self._forgetting = forgetting
        # Of the reward, of its square, and of the flag that ends an episode for good.
        self._means = np.zeros(3)

    @property
    def value(self) -> float:
        return max(self._squares / max(self._count, 1), _LEAST_SHARE_OF_SIZE**2 * float(self._means[1])) ** 0.5 or 1.0

    @property
    def units(self) -> ValueUnits:
        """The offset is the value that would leave the mean TD error at 0, if all states had the same."""
        reward, _, ending = self._means.tolist()
        return ValueUnits(self.value, reward / max(1 - self._gamma * (1 - ending), 1 / _LONGEST_HORIZON))

    def observe(self, rollout: Rollout) -> None:
        real = rollout.real
        if not (added := int(np.count_nonzero(real))):
            return
        rewards = np.where(real, rollout.reward, 0).astype(np.float64)
        ends = rollout.terminated & real
        total = self._count + added
        share = 1 - (1 - added / total) ** (1 + self._forgetting)
        means = np.array([rewards.sum(), np.square(rewards).sum(), np.count_nonzero(ends)]) / added
        self._means = self._means + share * (means - self._means)
        earlier = self._squares / max(self._count, 1)
        self._squares = 0.0
        self._add_sums((rewards - self.units.offset * (1 - self._gamma * ~ends)) * real, real)
        self._squares = total * (earlier + share * (self._squares / added - earlier))

    def state(self) -> RewardScaleState:
        return {**super().state(), "means": self._means.tolist()}

    def restore(self, state: RewardScaleState) -> None:
        super().restore(state)
        self._means = np.array(state.get("means", np.zeros(3)))
