"""Action spaces as the networks see them.

A *choice* is `[rows, width]`: indices from 0 for discrete actions, and numbers that span -1 to 1 for bounded
continuous ones. An *action* is what the environment accepts.
"""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from tfq.core.box_actions import BoxActions
from tfq.core.categories import NONE, Categories
from tfq.core.errors import UnfitEnvironment
from tfq.core.limits import MOST_VALUES, require_at_most
from tfq.core.observations import with_tuples, without_empty


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete, MultiDiscrete or MultiBinary: one pick among `sizes[i]` options for each component."""

    space: str
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    categories: Categories = NONE

    @property
    def served_dtype(self) -> str:
        return self.categories.dtype if self.categories else "int64"

    @property
    def summary(self) -> str:
        if self.categories:
            return f"{len(self.categories):,} categories, {self.categories}"
        spans = [f"{start} to {start + size - 1}" for start, size in zip(self.starts, self.sizes, strict=True)]
        return f"{self.space}, {', '.join(spans):.200}"

    @property
    def width(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each component begins in a mask."""
        return np.cumsum((0, *self.sizes[:-1]))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.array(self.starts, np.int64)

    def to_env(self, choice: Any, xp: Any) -> Any:
        return xp.reshape(choice + self._starts if any(self.starts) else choice, (-1, *self.shape))

    def to_choice(self, action: np.ndarray) -> np.ndarray:
        return action.reshape(-1, self.width) - self._starts

    def contains(self, action: np.ndarray) -> bool:
        choice = self.to_choice(action)
        return bool(((choice >= 0) & (choice < self.sizes) & (choice % 1 == 0)).all())

    def logged_choice(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From floats, with whether each row lies in the space."""
        choice = self.to_choice(action)
        is_inside = ((choice >= 0) & (choice < self.sizes) & (choice % 1 == 0)).all(1)
        return np.where(is_inside[:, None], choice, 0).astype(np.int32), is_inside

    def has_space_of(self, other: object) -> bool:
        return self == other

    def random_choice(self, rows: int, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """Uniform over the legal options."""
        if mask is None:
            return (random.random((rows, self.width)) * self.sizes).astype(np.int64)
        scores = random.random(mask.shape) + mask
        return np.stack([part.argmax(1) for part in np.split(scores, self.offsets[1:], 1)], 1)

    def has_legal_option(self, mask: np.ndarray) -> bool:
        return bool(np.maximum.reduceat(mask, self.offsets).all())


ActionSpec = DiscreteActions | BoxActions


def describe_actions(space: spaces.Space) -> ActionSpec:
    common = (type(space).__name__, tuple(int(size) for size in space.shape or ()), str(space.dtype))
    width = math.prod(common[1])
    require_at_most(width, MOST_VALUES, "The action space", "components", "Group them in a wrapper.")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        kind, counts = ("Discrete", space.n) if isinstance(space, spaces.Discrete) else ("MultiDiscrete", space.nvec)
        sizes, starts = tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())
        remedy = "Split it into the components of a MultiDiscrete, or make it a Box."
        require_at_most(sum(sizes), MOST_VALUES, "The action space", "discrete values", remedy)
        return DiscreteActions(kind, *common[1:], sizes, starts)
    if isinstance(space, spaces.MultiBinary):
        return DiscreteActions("MultiBinary", *common[1:], (2,) * width, (0,) * width)
    if isinstance(space, spaces.Box):
        return BoxActions.of(space)
    raise UnfitEnvironment(
        f"The action space is a {common[0]}, which no algorithm supports. "
        "Convert it in a wrapper to Discrete, MultiDiscrete, MultiBinary or Box."
    )


def actions_to_json(actions: ActionSpec) -> dict[str, Any]:
    return without_empty(asdict(actions))


def actions_from_json(content: dict[str, Any]) -> ActionSpec:
    fields = with_tuples(content)
    return BoxActions(**fields) if content["space"] == "Box" else DiscreteActions(**fields)


def for_step(actions: ActionSpec, batch: np.ndarray) -> Any:
    """A batch of actions as `env.step` wants each of them, in a copy that the environment may change."""
    if actions.space == "Discrete":
        return batch.tolist()
    typed = batch.astype(actions.dtype)
    # Indexing would turn an action without axes into a scalar, which a Box does not contain.
    return typed if actions.shape else [np.array(action) for action in typed]
