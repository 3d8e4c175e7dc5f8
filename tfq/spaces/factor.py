"""What every factor of an action offers.

A *choice* is `[rows, width]`, as a network has it: indices from 0 for discrete components, and numbers that span -1 to
1 for bounded continuous ones. An *action* is what the environment accepts.

Whatever takes `xp` is written once for NumPy and TensorFlow. In a graph, `xp` holds TensorFlow's array functions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from tfq.utils.arrays import NUMPY, Array


class Random(Protocol):
    """A source of numbers from 0 to 1, such as a NumPy `Generator`."""

    def random(self, size: Any, dtype: Any, /) -> Array: ...


class ActionDistribution(Protocol):
    """A distribution over actions for each row of a batch."""

    def sample(self, rows: Array, random: Random) -> Array: ...

    def log_prob(self, action: Array) -> Array:
        """Returns `[rows]` in float64, for legal actions. Floats count with their density, in their own units."""


@dataclass(frozen=True)
class Factor(ABC):
    """The components of an action that are of one kind. Its distributions take and give `[rows, width]` actions."""

    shape: tuple[int, ...]
    dtype: str

    key: ClassVar[str]
    """Its name in a stored spec."""
    choice_dtype: ClassVar[str]

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def served_dtype(self) -> str: ...

    @property
    @abstractmethod
    def title(self) -> str:
        """The kind of space, for a message."""

    @property
    @abstractmethod
    def ranges(self) -> str:
        """What each component may be, for a message."""

    @abstractmethod
    def has_space_of(self, other: "Factor") -> bool: ...

    @abstractmethod
    def to_env(self, choice: Array, xp: Any) -> Array: ...

    @abstractmethod
    def to_choice(self, action: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def logged_choice(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the choices of a table's floats, and whether each row lies in the space."""

    @abstractmethod
    def contains(self, action: np.ndarray) -> bool:
        """Says whether every row lies in the space."""

    @abstractmethod
    def choices_at(self, points: np.ndarray) -> np.ndarray:
        """Maps points of the unit cube to choices."""

    @abstractmethod
    def binned(self, choice: np.ndarray, bins: int) -> np.ndarray:
        """Returns a bin for each component. A continuous range has `bins` equal ones, and an option is its own."""

    @abstractmethod
    def bin_counts(self, bins: int) -> tuple[int, ...]: ...

    @abstractmethod
    def distance(self, choice: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Returns for each row how far two choices are apart, where 1 is as far as the bounds allow."""

    @abstractmethod
    def random_choice(self, rows: Array, mask: Array | None, random: Random, xp: Any = NUMPY) -> Array:
        """Draws uniformly from the legal choices."""

    @abstractmethod
    def uniform(self, mask: Array | None, xp: Any = NUMPY, *, even: bool = False) -> ActionDistribution:
        """Returns the distribution of the action that `random_choice` leads to.

        Rounding makes the ends of a range of whole numbers half as likely as the others, unless `even` is set.
        """

    @abstractmethod
    def near(self, centre: Array, reach: float, xp: Any = NUMPY) -> ActionDistribution:
        """Returns the distribution that is uniform around the actions `centre`, and within the bounds.

        A float lies within `reach` of it, in the units of a choice. Options and whole numbers stay as they are.
        """
