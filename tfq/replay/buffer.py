"""`tfq.ReplayBuffer`: the ring buffer of training, for a loop of the user's own."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from tfq.replay.batches import Batch, Horizon, gather
from tfq.replay.ring import RingBuffer
from tfq.spaces.rollout import Rollout
from tfq.utils.errors import UsageError


class ReplayBuffer:
    """Keeps the latest rows of consecutive rollouts, and draws n-step transitions from them.

    Args:
        capacity: About how many rows to keep, summed over environments.
        n_envs: The number of environments in each rollout.
        gamma: The discount.
        n_steps: The horizon of the returns.
        alpha: The exponent of priorities. With 0, sampling is uniform.
        epsilon: A number that is added to each TD error, so that every step can be drawn.
        stacked: The observations whose first axis is a stack of frames, with its size. Each frame is kept once.
        seed: The seed of the draws.
    """

    def __init__(
        self,
        capacity: int,
        n_envs: int = 1,
        *,
        gamma: float = 0.99,
        n_steps: int = 1,
        alpha: float = 0.0,
        epsilon: float = 1e-6,
        stacked: Mapping[str, int] | None = None,
        seed: int = 0,
    ) -> None:
        if min(n_envs, n_steps) < 1 or capacity < n_envs or min(alpha, epsilon) < 0 or not 0 <= gamma <= 1:
            raise UsageError(
                "Needed: capacity >= n_envs >= 1, n_steps >= 1, alpha >= 0, epsilon >= 0, 0 <= gamma <= 1."
            )
        self._horizon = Horizon(gamma, n_steps)
        self._ring = RingBuffer(capacity, n_envs, alpha=alpha, epsilon=epsilon, frames=stacked, seed=seed)

    def __len__(self) -> int:
        """The number of steps that can be drawn."""
        return len(self._ring)

    def add(self, rollout: Rollout) -> np.ndarray:
        """Stores a rollout, and returns the slots of its real steps. One made by hand must follow the previous one.

        Args:
            rollout: The steps, with a column for each of the buffer's environments.
        """
        if (n_envs := rollout.real.shape[1]) != self._ring.n_envs:
            raise UsageError(f"The buffer was made for {self._ring.n_envs} environments, and the rollout has {n_envs}.")
        return self._ring.add(rollout)

    def sample(self, count: int, beta: float = 1.0) -> Batch:
        """Draws with replacement. Importance weights are scaled so that the buffer's largest is 1.

        Args:
            count: The number of steps to draw.
            beta: The exponent of the importance weights, which matters only with priorities.
        """
        return gather(self._ring, *self._ring.draw(count, beta), self._horizon)

    def update_priorities(self, slots: ArrayLike, errors: ArrayLike) -> None:
        """Takes the TD errors of sampled steps. Call it before the next `add`, which may reuse their slots.

        Args:
            slots: The slots of a sampled batch.
            errors: One TD error for each slot.
        """
        slots, errors = np.array(slots).ravel(), np.ravel(errors)
        if slots.shape != errors.shape or not 0 <= slots.min(initial=0) <= slots.max(initial=0) < self._ring.size:
            raise UsageError("Give one TD error for each slot of a sampled batch.")
        self._ring.update_priorities(slots, errors)
