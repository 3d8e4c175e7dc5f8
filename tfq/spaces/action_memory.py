"""A policy's last actions: an input of its network, and what a rate limit and a cost for changes count from.

A *memory* is `[rows, size]` floats: a flag that is 0 before an episode's first action, and then the last actions,
oldest first. Options are one-hot, and amounts are choices. So zeros begin an episode, as in a recurrent state.

Training and every export run this same code, on NumPy arrays or in a graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tfq.spaces.actions import ActionSpec
from tfq.spaces.box import BoxFactor
from tfq.spaces.leaves import Leaf
from tfq.spaces.spec import EnvSpec
from tfq.utils.arrays import NUMPY, Array
from tfq.utils.errors import UsageError
from tfq.utils.limits import MOST_VALUES, require_at_most

LAST_ACTIONS = "last actions"
"""The memory, among a learner's inputs. No name of an environment's input has a space."""

PerComponent = float | Sequence[float]


@dataclass(frozen=True)
class ActionMemory:
    actions: ActionSpec
    length: int
    rate_limit: PerComponent | None = None  # in the action's units, for the components that are a Box

    def __post_init__(self) -> None:
        require_at_most(self.size, MOST_VALUES, "action_history", "numbers", "Shorten it.")
        if self.rate_limit is not None and not (self._reach > 0).all():
            raise UsageError(
                f"action_rate_limit is {self.rate_limit}, which is less than the smallest change that the action can "
                "make. For whole numbers, that is 1."
            )

    @cached_property
    def width(self) -> int:
        """The number of columns that one action takes."""
        return sum(self.actions.sizes) + (self.actions.box.width if self.actions.box else 0)

    @property
    def size(self) -> int:
        return 1 + self.length * self.width

    def added_to(self, spec: EnvSpec) -> EnvSpec:
        leaves = (*spec.observations.leaves, Leaf(LAST_ACTIONS, (LAST_ACTIONS,), "box", (self.size,), "float32"))
        return replace(spec, observations=replace(spec.observations, leaves=leaves))

    def blank(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.size), np.float32)

    def limited(self, memory: Array, choice: Array, xp: Any = NUMPY) -> Array:
        """Returns the nearest choice that keeps the rate limit. An episode's first is free."""
        if self.rate_limit is None:
            return choice
        width = len(self._reach)
        last, wanted = memory[:, -width:], choice[:, -width:]
        within = xp.minimum(xp.maximum(wanted, last - self._reach), last + self._reach)
        amounts = xp.where(memory[:, :1] > 0, within, wanted)
        return xp.concat([choice[:, :-width], amounts]) if self.actions.is_mixed else amounts

    def around_last(self, memory: Array, mean: Array, log_std: Array) -> tuple[Array, Array]:
        """Reads a Gaussian over changes, in units of the rate limit, as one over choices. An episode's first is free.

        A mean that lay beyond the limit would make all draws the same action, and then nothing could be learned.
        """
        flag, reach = memory[:, :1], self._reach.clip(max=1)
        last = memory[:, -len(reach) :]
        return last + (1 + flag * (reach - 1)) * mean, log_std + flag * np.log(reach)

    def after(self, memory: Array, choice: Array, xp: Any = NUMPY) -> Array:
        """Returns the memory once this choice has been taken. An episode's first fills every place."""
        newest, flag = self._encoded(xp.astype(choice, "float32"), xp), memory[:, :1]
        older = []
        if self.length > 1:
            older = [xp.where(flag > 0, memory[:, 1 + self.width :], xp.concat([newest] * (self.length - 1)))]
        return xp.concat([xp.zeros_like(flag) + 1, *older, newest])

    def change(self, before: np.ndarray, after: np.ndarray, weights: PerComponent) -> np.ndarray:
        """Returns the weighted sum of how far each component has moved, in its own units. Another option counts 1."""
        box, sizes = self.actions.box, self.actions.sizes
        each = _per_component(weights, self.actions.width, "action_change_cost", "components")
        # A switch changes two columns.
        by_column = np.repeat(each[: len(sizes)] / 2, np.array(sizes, int))
        if box:
            by_column = np.append(by_column, each[len(sizes) :] * box.scaling.half_range)
        return np.asarray(before[..., 0] * (np.abs(after - before)[..., -self.width :] @ by_column))

    def _encoded(self, choice: Array, xp: Any) -> Array:
        sizes, columns = self.actions.sizes, []
        if sizes:
            options = np.concatenate([np.arange(size, dtype=np.float32) for size in sizes])
            columns.append(xp.astype(xp.take(choice, np.repeat(np.arange(len(sizes)), sizes)) == options, "float32"))
        if box := self.actions.box:
            columns.append(_as_taken(box, choice[:, len(sizes) :], xp))
        return xp.concat(columns)

    @cached_property
    def _reach(self) -> np.ndarray:
        """The rate limit as a change of choice, less what rounding may add, so that it is never passed."""
        box = self.actions.box
        if box is None or self.rate_limit is None:
            raise UsageError(f"action_rate_limit needs an action with a Box, and this is {self.actions.summary}.")
        limit = _per_component(self.rate_limit, box.width, "action_rate_limit", "components in a Box")
        centre, half_range = np.abs(box.scaling.centre), _unit(box)
        rounding = 2 * box.extent.resolution * (centre + half_range) + 4 * np.finfo(np.float32).eps * half_range
        return (np.where(box.is_whole, np.floor(limit), limit - rounding) / half_range).astype(np.float32)


def _unit(box: BoxFactor) -> np.ndarray:
    """A component whose bounds are equal has no unit."""
    return np.where(box.scaling.half_range > 0, box.scaling.half_range, 1).astype(float)


def _as_taken(box: BoxFactor, choice: Array, xp: Any) -> Array:
    """Returns the choice of the action that this one leads to, once that is clipped and rounded."""
    centre, unit = box.scaling.centre.astype(float), _unit(box)
    lowest, highest = (((end - centre) / unit).clip(-1e30, 1e30).astype(np.float32) for end in box.extent[:2])
    choice = xp.minimum(xp.maximum(choice, lowest), highest)
    if not box.is_whole.any():
        return choice
    centre, unit = centre.astype(np.float32), unit.astype(np.float32)
    return xp.where(box.is_whole, (xp.round(centre + unit * choice) - centre) / unit, choice)


def _per_component(given: PerComponent, count: int, key: str, unit: str) -> np.ndarray:
    values = np.ravel(np.array(given, float))
    if np.ndim(given) and len(values) != count:
        raise UsageError(f"{key} has {len(values)} numbers. Give one, or one for each of the action's {count} {unit}.")
    return np.broadcast_to(values, count)
