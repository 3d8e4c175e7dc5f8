"""Transitions with n-step returns, read from any row storage."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfq.datasets.storage import ACTION, REAL, RowStorage
from tfq.replay.reward_scale import ValueUnits
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import COST


class Batch(NamedTuple):
    """Holds transitions. The target for `action` is `reward + discount * value(next_observation)`.

    It holds NumPy arrays when it is drawn, and tensors in a learner.
    """

    observation: Observation
    action: Any
    reward: Any
    discount: Any
    next_observation: Observation
    weight: Any
    slot: Any
    cost: Any = ()  # under a cost limit, summed over the same steps as the reward


class Horizon(NamedTuple):
    """How far a return looks ahead."""

    gamma: float
    n_steps: int


class Returns(NamedTuple):
    reward: np.ndarray
    discount: np.ndarray
    successors: np.ndarray  # the slots whose value the discount applies to
    cost: np.ndarray | tuple[()]


Outcomes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""The rewards and terminations of the steps in some slots. Hindsight gives others than those that are stored."""


def n_step_returns(storage: RowStorage, slots: np.ndarray, horizon: Horizon, outcomes: Outcomes) -> Returns:
    """Sums `gamma ** k * reward[t + k]` over up to `n_steps` steps, as far as the episode and the storage go."""
    gamma = np.float32(horizon.gamma)
    real, costs = storage.columns[REAL], storage.columns.get(COST)
    reward, terminated = outcomes(slots)
    cost: Any = () if costs is None else costs.take(slots)
    discount = gamma * ~terminated
    last = slots
    for _ in range(horizon.n_steps - 1):
        following = storage.successors(last)
        goes_on = real.take(following) & (discount > 0)
        last = np.where(goes_on, following, last)
        later, terminated = outcomes(last)
        reward += discount * np.where(goes_on, later, 0)
        if costs is not None:
            cost += discount * np.where(goes_on, costs.take(last), 0)
        discount = np.where(goes_on, discount * gamma * ~terminated, discount)
    return Returns(reward, discount, storage.successors(last), cost)


def gather(
    storage: RowStorage, slots: np.ndarray, weight: np.ndarray, horizon: Horizon, outcomes: Outcomes | None = None
) -> Batch:
    """Returns the transitions that begin in these slots."""
    reward, discount, successors, cost = n_step_returns(storage, slots, horizon, outcomes or storage.outcomes)
    action = storage.columns[ACTION].take(slots, 0)
    return Batch(storage.observe(slots), action, reward, discount, storage.observe(successors), weight, slots, cost)


def map_arrays(function: Callable[[np.ndarray], np.ndarray], batch: Batch) -> Batch:
    """Applies a function to each array that a learner gets, which are all but the slots."""
    return Batch(
        {name: function(array) for name, array in batch.observation.items()},
        function(batch.action),
        function(batch.reward),
        function(batch.discount),
        {name: function(array) for name, array in batch.next_observation.items()},
        function(batch.weight),
        (),
        function(batch.cost) if len(batch.cost) else (),
    )


def for_learner(batch: Batch, leading: tuple[int, ...], units: ValueUnits) -> Batch:
    """Scales the rewards, and splits each array's first axis into the `leading` ones."""
    scaled = batch._replace(reward=units.for_learner(batch.reward, batch.discount))
    return map_arrays(lambda array: array.reshape(leading + array.shape[1:]), scaled)


def side_by_side(one: Batch, other: Batch) -> Batch:
    """Joins two blocks of `[updates, count, ...]` arrays along their second axis, in the types of the first."""

    def joined(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, dict):
            return {name: joined(rows, theirs[name]) for name, rows in ours.items()}
        return np.concatenate([ours, theirs], 1, dtype=ours.dtype) if len(ours) else ()

    return Batch._make(map(joined, one, other))
