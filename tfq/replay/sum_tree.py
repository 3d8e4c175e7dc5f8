"""Sampling in proportion to priority (Schaul et al. 2016, appendix B.2.1)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tfq.utils.errors import UsageError

# NumPy's cost is per call, so a wide, shallow tree beats a binary one.
_FAN_OUT = 32
_TOP_WIDTH = 4096
_JUST_BELOW_ONE = 1 - 2**-52


class PriorityTree:
    """Non-negative priorities in `capacity` slots, all 0 at first.

    A parent is always summed afresh from its children, so rounding errors never build up.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._families: list[np.ndarray] = []
        width = capacity
        while width > _TOP_WIDTH:
            width = math.ceil(width / _FAN_OUT)
            self._families.append(np.zeros((width, _FAN_OUT)))
        self._levels = [*(families.reshape(-1) for families in self._families), np.zeros(width)]
        self._leaves = self._levels[0][:capacity]
        self._changed: list[np.ndarray] = []
        # A lower bound of the positive priorities, which is exact while its slot still holds it.
        self._smallest, self._smallest_slot = math.inf, 0

    def __getitem__(self, slots: ArrayLike | slice) -> np.ndarray:
        return np.array(self._leaves[slots])  # type: ignore[index]

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Checks nothing, since every step that is added or learned from passes here."""
        self._leaves[slots] = priorities
        self._changed.append(slots)
        if len(self._changed) > 16:
            self._sum_up()

    def _sum_up(self) -> None:
        """Mends the parents of all changed slots at once, when a sum is next needed."""
        if not self._changed:
            return
        nodes = np.concatenate(self._changed)
        self._changed = []
        self._note_smallest(nodes)
        for families, parents in zip(self._families, self._levels[1:], strict=True):
            nodes = nodes // _FAN_OUT
            parents[nodes] = np.add.reduce(families.take(nodes, 0), 1)

    def _note_smallest(self, slots: np.ndarray) -> None:
        priorities = self._leaves.take(slots)
        priorities[priorities == 0] = math.inf
        least = priorities.argmin()
        if priorities[least] <= self._smallest:
            self._smallest, self._smallest_slot = float(priorities[least]), int(slots[least])

    @property
    def total(self) -> float:
        self._sum_up()
        return float(self._levels[-1].sum())

    @property
    def smallest(self) -> float:
        """The smallest positive priority, or infinity. The rare scan is cheaper than keeping a second tree."""
        self._sum_up()
        if self._leaves[self._smallest_slot] != self._smallest:
            self._smallest = math.inf
            self._note_smallest(np.arange(self.capacity))
        return self._smallest

    def find(self, masses: ArrayLike) -> np.ndarray:
        """For each mass from 0 to `total`, returns the slot that covers it. That never has the priority 0.

        Args:
            masses: Points on the running sum of the priorities.
        """
        self._sum_up()
        edges = np.concatenate([[0.0], self._levels[-1].cumsum()])
        if edges[-1] == 0:
            raise UsageError("Nothing can be drawn: every priority is 0.")
        masses = np.minimum(np.array(masses, np.float64, ndmin=1), edges[-1] * _JUST_BELOW_ONE)
        if not masses.min(initial=0) >= 0:
            raise UsageError("A mass must not be negative or NaN.")
        nodes = edges.searchsorted(masses, side="right") - 1
        masses -= edges[nodes]
        rows, edges = np.arange(len(nodes)), np.zeros((len(nodes), _FAN_OUT + 1))
        for families in reversed(self._families):
            np.add.accumulate(families.take(nodes, 0), 1, out=edges[:, 1:])
            # Rounding may leave a mass just past the family's end, where empty slots can lie.
            masses = np.minimum(masses, edges[:, -1] * _JUST_BELOW_ONE)
            children = (edges > masses[:, None]).argmax(1) - 1
            masses -= edges[rows, children]
            nodes = nodes * _FAN_OUT + children
        return nodes


class SumTree:
    """Non-negative priorities in `capacity` slots, all 0 at first, for drawing slots in proportion to them.

    Args:
        capacity: The number of slots.
    """

    def __init__(self, capacity: int) -> None:
        if capacity < 1:
            raise UsageError(f"A sum tree needs a capacity of at least 1, not {capacity}.")
        self.capacity = capacity
        self._tree = PriorityTree(capacity)

    def __getitem__(self, slots: ArrayLike | slice) -> np.ndarray:
        return self._tree[slots]

    def update(self, slots: ArrayLike, priorities: ArrayLike) -> None:
        """Sets priorities. Where a slot appears twice, the last wins. Bad input changes nothing.

        Args:
            slots: The slots to change.
            priorities: The new priority of each.
        """
        slots, priorities = np.array(slots, ndmin=1), np.array(priorities, np.float64, ndmin=1)
        if slots.ndim != 1 or slots.shape != priorities.shape:
            raise UsageError(f"Give one priority for each slot, not {priorities.shape} for {slots.shape}.")
        if not slots.size:
            return
        if slots.dtype.kind not in "iu" or slots.min() < 0 or slots.max() >= self.capacity:
            raise UsageError(f"Slots must be integers from 0 to {self.capacity - 1}.")
        if not (priorities.min() >= 0 and priorities.max() < math.inf):
            raise UsageError("A priority must be finite and not negative. NaN is refused.")
        self._tree.set(slots, priorities)

    @property
    def total(self) -> float:
        """The sum of all priorities."""
        return self._tree.total

    @property
    def smallest(self) -> float:
        """The smallest positive priority, or infinity."""
        return self._tree.smallest

    def find(self, masses: ArrayLike) -> np.ndarray:
        """For each mass from 0 to `total`, returns the slot that covers it, which never has the priority 0."""
        return self._tree.find(masses)
