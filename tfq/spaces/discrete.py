"""The discrete components of an action, which a mask applies to."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfq.spaces.categories import NONE, Categories
from tfq.spaces.factor import ActionDistribution, Factor, Random
from tfq.utils.arrays import NUMPY, Array


@dataclass(frozen=True)
class DiscreteFactor(Factor):
    """Discrete, MultiDiscrete or MultiBinary: one pick among `sizes[i]` options for each component."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    categories: Categories = NONE

    key = "discrete"
    choice_dtype = "int64"

    @cached_property
    def width(self) -> int:
        return len(self.sizes)

    @property
    def served_dtype(self) -> str:
        return self.categories.dtype if self.categories else "int64"

    @property
    def title(self) -> str:
        return "MultiDiscrete"

    @property
    def ranges(self) -> str:
        spans = [f"{start} to {start + size - 1}" for start, size in zip(self.starts, self.sizes, strict=True)]
        return f"{', '.join(spans):.200}"

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each component begins in a mask."""
        return np.cumsum((0, *self.sizes[:-1]))

    @cached_property
    def log_count(self) -> float:
        """The logarithm of the number of actions."""
        return sum(map(math.log, self.sizes))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array(self.starts, np.int64)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array(self.sizes, np.float64)

    def has_space_of(self, other: Factor) -> bool:
        return self == other

    def to_env(self, choice: Array, xp: Any) -> Array:
        return xp.reshape(choice + self._starts if any(self.starts) else choice, (-1, *self.shape))

    def to_choice(self, action: np.ndarray) -> np.ndarray:
        return action.reshape(-1, self.width) - self._starts

    def logged_choice(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        choice = self.to_choice(action)
        is_inside = ((choice >= 0) & (choice < self.sizes) & (choice % 1 == 0)).all(1)
        return np.where(is_inside[:, None], choice, 0).astype(np.int32), is_inside

    def contains(self, action: np.ndarray) -> bool:
        return bool(self.logged_choice(action)[1].all())

    def has_legal_option(self, mask: np.ndarray) -> bool:
        return bool(np.maximum.reduceat(mask, self.offsets).all())

    def choices_at(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(points * self._sizes, self._sizes - 1).astype(np.int64)

    def binned(self, choice: np.ndarray, bins: int) -> np.ndarray:
        return choice.astype(int)

    def bin_counts(self, bins: int) -> tuple[int, ...]:
        return self.sizes

    def distance(self, choice: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray((choice != other).any(1), float)

    def by_component(self, options: Array, xp: Any = NUMPY) -> Array:
        """Lays `[rows, sum(sizes)]` floats out as `[rows, width, largest size]`, with 0 where there is no option."""
        if self.width == 1:
            # An index into a list has as many options as the list is long.
            return xp.expand(options, 1)
        columns, exists = padding(self.sizes)
        return xp.where(exists, xp.take(options, columns), 0.0)

    def random_choice(self, rows: Array, mask: Array | None, random: Random, xp: Any = NUMPY) -> Array:
        if mask is None:
            return xp.astype(random.random((rows, self.width), np.float64) * self._sizes, "int64")
        scores = random.random((rows, xp.length(mask, 1)), np.float64) + xp.astype(mask, "float64")
        return xp.argmax(self.by_component(scores, xp))

    def uniform(self, mask: Array | None, xp: Any = NUMPY, *, even: bool = False) -> ActionDistribution:
        return _AnyLegal(self, mask, xp)

    def near(self, centre: Array, reach: float, xp: Any = NUMPY) -> ActionDistribution:
        return _Exactly(xp.astype(centre, "int64"), xp)


@functools.cache
def padding(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For laying components of unequal size out as `[width, largest]`: each cell's column, and whether it has one."""
    exists = np.arange(max(sizes)) < np.array(sizes)[:, None]
    return np.where(exists, exists.cumsum().reshape(exists.shape) - 1, 0), exists


class _AnyLegal:
    """Each option that the mask allows is as likely as any other."""

    def __init__(self, factor: DiscreteFactor, mask: Array | None, xp: Any) -> None:
        self._factor, self._mask, self._xp = factor, mask, xp

    def sample(self, rows: Array, random: Random) -> Array:
        factor, xp = self._factor, self._xp
        return xp.reshape(factor.to_env(factor.random_choice(rows, self._mask, random, xp), xp), (-1, factor.width))

    def log_prob(self, action: Array) -> Array:
        factor, xp = self._factor, self._xp
        if self._mask is None:
            return xp.zeros_like(action[:, 0], np.float64) - factor.log_count
        counts = xp.sum(factor.by_component(xp.astype(self._mask, "float64"), xp))
        # A final observation's mask may allow nothing.
        return -xp.sum(xp.log(xp.maximum(counts, 1.0)))


class _Exactly:
    """Each row's action is certain."""

    def __init__(self, action: Array, xp: Any) -> None:
        self._action, self._xp = action, xp

    def sample(self, rows: Array, random: Random) -> Array:
        return self._action

    def log_prob(self, action: Array) -> Array:
        xp = self._xp
        is_same = xp.astype(action, "int64") == self._action
        return xp.sum(xp.where(is_same, xp.zeros_like(is_same, np.float64), -math.inf))
