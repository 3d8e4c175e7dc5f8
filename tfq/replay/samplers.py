"""Which stored steps to draw: uniformly, or by priority."""

import math
from typing import NotRequired, TypedDict

import numpy as np

from tfq.replay.sum_tree import PriorityTree
from tfq.utils.errors import UsageError


class SamplerState(TypedDict):
    ready: np.ndarray
    priorities: NotRequired[np.ndarray]
    largest: NotRequired[float]


class UniformSampler:
    def __init__(self, capacity: int) -> None:
        self.ready = np.zeros(capacity, bool)

    def offer(self, slots: np.ndarray, ready: np.ndarray) -> None:
        """Says which of these slots now hold a step that may be drawn."""
        self.ready[slots] = ready

    def draw(self, random: np.random.Generator, count: int, used: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        def attempt() -> np.ndarray:
            candidates = (random.random(count + count // 4 + 8) * used).astype(np.int64)
            return candidates[self.ready.take(candidates)]

        slots = attempt()
        while len(slots) < count:
            if not len(slots) and not self.ready.any():
                raise UsageError("The replay buffer holds no step yet.")
            slots = np.concatenate([slots, attempt()])
        return slots[:count], np.ones(count, np.float32)

    def state(self, used: int) -> SamplerState:
        return {"ready": self.ready[:used]}

    def restore(self, state: SamplerState) -> None:
        self.ready[: len(state["ready"])] = state["ready"]


class PrioritizedSampler:
    """Proportional prioritization (Schaul et al. 2016): priority is `(|error| + epsilon) ** alpha`."""

    def __init__(self, capacity: int, alpha: float, epsilon: float) -> None:
        self.ready = np.zeros(capacity, bool)
        self.tree = PriorityTree(capacity)
        self.largest = 1.0
        self._alpha, self._epsilon = alpha, epsilon

    def offer(self, slots: np.ndarray, ready: np.ndarray) -> None:
        self.ready[slots] = ready
        self.tree.set(slots, ready * self.largest)

    def draw(self, random: np.random.Generator, count: int, used: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        # Not stratified: consecutive draws form a minibatch, and strata would sort each into one part of the buffer.
        slots = self.tree.find(random.random(count) * self.tree.total)
        return slots, ((self.tree.smallest / self.tree[slots]) ** beta).astype(np.float32)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + self._epsilon) ** self._alpha
        largest = float(priorities.max(initial=0))
        if not math.isfinite(largest):
            raise UsageError("A TD error is NaN or infinite, so no priority was changed.")
        self.largest = max(self.largest, largest)
        self.tree.set(slots, priorities * self.ready[slots])

    def state(self, used: int) -> SamplerState:
        return {"ready": self.ready[:used], "priorities": self.tree[:used], "largest": self.largest}

    def restore(self, state: SamplerState) -> None:
        used = len(state["ready"])
        self.ready[:used], self.largest = state["ready"], state["largest"]
        self.tree.set(np.arange(used), state["priorities"])
