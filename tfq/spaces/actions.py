"""Action spaces as the networks see them.

A *choice* is `[rows, width]`: indices from 0 for discrete actions, and numbers that span -1 to 1 for bounded
continuous ones. An *action* is what the environment accepts.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfq.spaces.action_leaves import Parts, summary_of, unflattened
from tfq.spaces.box import BoxActions
from tfq.spaces.categories import NONE, Categories
from tfq.spaces.observations import parts_from_json, with_tuples, without_empty


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete, MultiDiscrete or MultiBinary: one pick among `sizes[i]` options for each component."""

    space: str
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    categories: Categories = NONE
    parts: Parts = ()  # of a Dict or Tuple

    @property
    def served_dtype(self) -> str:
        return self.categories.dtype if self.categories else "int64"

    @property
    def summary(self) -> str:
        if self.categories:
            return f"{len(self.categories):,} categories, {self.categories}"
        spans = [f"{start} to {start + size - 1}" for start, size in zip(self.starts, self.sizes, strict=True)]
        return f"{summary_of(self.space, self.parts)}, {', '.join(spans):.200}"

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


@dataclass(frozen=True)
class MixedActions:
    """A Dict or Tuple with both kinds of leaves. Its choices and actions are floats, with the discrete ones first."""

    space: str
    discrete: DiscreteActions
    box: BoxActions
    parts: Parts

    categories = NONE
    dtype = served_dtype = "float64"

    @property
    def width(self) -> int:
        return self.discrete.width + self.box.width

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    @property
    def summary(self) -> str:
        return f"{summary_of(self.space, self.parts)}: {self.discrete.summary}, and {self.box.summary}"

    def split(self, rows: Any) -> tuple[Any, Any]:
        return rows[:, : self.discrete.width], rows[:, self.discrete.width :]

    def _sides(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.split(action.reshape(-1, self.width))

    def to_env(self, choice: Any, xp: Any) -> Any:
        """For NumPy arrays. A graph gives each leaf apart."""
        picks, amounts = self.split(choice)
        sides = self.discrete.to_env(picks.astype("int64"), xp), self.box.to_env(amounts, xp)
        return _concatenated(sides, "float64")

    def to_choice(self, action: np.ndarray) -> np.ndarray:
        picks, amounts = self._sides(action)
        return _concatenated([self.discrete.to_choice(picks), self.box.to_choice(amounts)], "float32")

    def contains(self, action: np.ndarray) -> bool:
        picks, amounts = self._sides(action)
        return self.discrete.contains(picks) and self.box.contains(amounts)

    def logged_choice(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        picks, amounts = self._sides(action)
        choices, flags = zip(self.discrete.logged_choice(picks), self.box.logged_choice(amounts), strict=True)
        return _concatenated(choices, "float32"), flags[0] & flags[1]

    def has_space_of(self, other: object) -> bool:
        return self == other

    def random_choice(self, rows: int, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        return _concatenated([side.random_choice(rows, mask, random) for side in (self.discrete, self.box)], "float32")


ActionSpec = DiscreteActions | BoxActions | MixedActions


def _concatenated(sides: Any, dtype: str) -> np.ndarray:
    return np.concatenate(sides, 1, dtype=dtype)


def discrete_side(actions: ActionSpec) -> DiscreteActions | None:
    """What a mask applies to. Its components come first."""
    side = actions.discrete if isinstance(actions, MixedActions) else actions
    return side if isinstance(side, DiscreteActions) else None


def box_side(actions: ActionSpec) -> BoxActions | None:
    side = actions.box if isinstance(actions, MixedActions) else actions
    return side if isinstance(side, BoxActions) else None


def sides_of(actions: ActionSpec) -> list[tuple[DiscreteActions | BoxActions, slice]]:
    """Each with its columns."""
    if isinstance(actions, MixedActions):
        middle = actions.discrete.width
        return [(actions.discrete, slice(0, middle)), (actions.box, slice(middle, None))]
    return [(actions, slice(0, None))]


def actions_to_json(actions: ActionSpec) -> dict[str, Any]:
    content = without_empty(asdict(actions))
    return content | {side: without_empty(content[side]) for side in ("discrete", "box") if side in content}


def actions_from_json(content: dict[str, Any]) -> ActionSpec:
    fields: dict[str, Any] = with_tuples(content) | {"parts": parts_from_json(content)}
    if "box" in content:
        fields |= {side: actions_from_json(content[side]) for side in ("discrete", "box")}
        return MixedActions(**fields)
    return BoxActions(**fields) if "low" in content else DiscreteActions(**fields)


def for_env(actions: ActionSpec, action: Any) -> Any:
    """From one action as a `CheckedEnv` takes it, or a batch, to what `env.step` does."""
    return unflattened(actions.parts, np.asarray(action)) if actions.parts else action


def for_step(actions: ActionSpec, batch: np.ndarray) -> Any:
    """A batch of actions as a `CheckedEnv` takes each of them, in a copy that the environment may change."""
    if actions.space == "Discrete":
        return batch.tolist()
    typed = batch.astype(actions.dtype)
    # Indexing would turn an action without axes into a scalar, which a Box does not contain.
    return typed if actions.shape else [np.array(action) for action in typed]
