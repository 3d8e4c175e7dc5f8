"""Action spaces as the networks see them.

A *choice* is `[rows, width]`: indices from 0 for discrete actions, and numbers that span -1 to 1 for bounded
continuous ones. An *action* is what the environment accepts.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from tfq.envs.observations import with_tuples
from tfq.errors import UnfitEnvironment, UsageError

# Environments write "no bound" as the largest float32 too.
_UNBOUNDED = 1e30


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete, MultiDiscrete or MultiBinary: one pick among `sizes[i]` options for each component."""

    space: str
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    served_dtype = "int64"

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

    def random_choice(self, rows: int, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """Uniform over the legal options."""
        if mask is None:
            return (random.random((rows, self.width)) * self.sizes).astype(np.int64)
        scores = random.random(mask.shape) + mask
        return np.stack([part.argmax(1) for part in np.split(scores, self.offsets[1:], 1)], 1)

    def has_legal_option(self, mask: np.ndarray) -> bool:
        return bool(np.maximum.reduceat(mask, self.offsets).all())


@dataclass(frozen=True)
class BoxActions:
    """A Box. `None` stands for a missing bound, which JSON has no number for."""

    space: str
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_bounded(self) -> bool:
        return None not in self.low + self.high

    @cached_property
    def served_dtype(self) -> str:
        return "float32" if np.issubdtype(self.dtype, np.floating) else "int64"

    @cached_property
    def scaling(self) -> tuple[np.ndarray, ...]:
        """Centre, half range, lowest and highest, in float32. A component that lacks a bound is not rescaled."""
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        high = np.array([np.inf if bound is None else bound for bound in self.high])
        bounded = np.isfinite(low) & np.isfinite(high)
        start, end = np.where(bounded, low, -1), np.where(bounded, high, 1)
        lowest, highest = low.astype(np.float32), high.astype(np.float32)
        # Rounding a float64 bound to float32 must not move it outwards.
        lowest = np.where(lowest < low, np.nextafter(lowest, np.float32(np.inf)), lowest)
        highest = np.where(highest > high, np.nextafter(highest, np.float32(-np.inf)), highest)
        return ((start + end) / 2).astype(np.float32), ((end - start) / 2).astype(np.float32), lowest, highest

    def to_env(self, choice: Any, xp: Any) -> Any:
        centre, half_range, lowest, highest = self.scaling
        action = xp.minimum(xp.maximum(centre + half_range * choice, lowest), highest)
        if self.served_dtype == "int64":
            action = xp.astype(xp.round(action), "int64")
        return xp.reshape(action, (-1, *self.shape))

    def random_choice(self, rows: int, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        return 2 * random.random((rows, self.width), np.float32) - 1


ActionSpec = DiscreteActions | BoxActions


def describe_actions(space: spaces.Space) -> ActionSpec:
    common = (type(space).__name__, tuple(int(size) for size in space.shape or ()), str(space.dtype))
    if isinstance(space, spaces.Discrete):
        return DiscreteActions("Discrete", *common[1:], (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        sizes, starts = tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
        return DiscreteActions("MultiDiscrete", *common[1:], sizes, starts)
    if isinstance(space, spaces.MultiBinary):
        width = math.prod(space.shape)
        return DiscreteActions("MultiBinary", *common[1:], (2,) * width, (0,) * width)
    if isinstance(space, spaces.Box):
        return BoxActions("Box", *common[1:], _bounds(space.low), _bounds(space.high))
    raise UnfitEnvironment(
        f"The action space is a {common[0]}, which no algorithm supports. "
        "Convert it in a wrapper to Discrete, MultiDiscrete, MultiBinary or Box."
    )


def _bounds(values: np.ndarray) -> tuple[float | None, ...]:
    return tuple(float(bound) if abs(bound) < _UNBOUNDED else None for bound in values.ravel().tolist())


def actions_from_json(content: dict[str, Any]) -> ActionSpec:
    fields = with_tuples(content)
    return BoxActions(**fields) if content["space"] == "Box" else DiscreteActions(**fields)


def fitting_algorithms(actions: ActionSpec) -> list[str]:
    if isinstance(actions, BoxActions):
        return ["a2c", "ppo", "sac", "td3"] if actions.is_bounded else ["a2c", "ppo"]
    return ["dqn", "a2c", "ppo"] if actions.space == "Discrete" else ["a2c", "ppo"]


def require_fit(algo: str, actions: ActionSpec) -> None:
    if algo not in (fitting := fitting_algorithms(actions)):
        unbounded = "unbounded " if isinstance(actions, BoxActions) and not actions.is_bounded else ""
        raise UsageError(f"{algo} does not fit {unbounded}{actions.space} actions. These do: {', '.join(fitting)}.")


def for_step(actions: ActionSpec, batch: np.ndarray) -> Any:
    """A batch of actions as `env.step` wants each of them, in a copy that the environment may change."""
    if actions.space == "Discrete":
        return batch.tolist()
    typed = batch.astype(actions.dtype)
    # Indexing would turn an action without axes into a scalar, which a Box does not contain.
    return typed if actions.shape else [np.array(action) for action in typed]
