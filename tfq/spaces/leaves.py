"""One array of an observation: its space, and reading it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from tfq.spaces.categories import NONE, Categories, is_missing
from tfq.spaces.days import as_days
from tfq.spaces.paths import Path, dotted
from tfq.spaces.sequences import MASK
from tfq.utils.errors import RunError, UnfitEnvironment
from tfq.utils.limits import MOST_NUMBERS, MOST_VALUES, require_at_most


@dataclass(frozen=True)
class Leaf:
    name: str
    path: Path
    kind: Literal["box", "discrete", "binary"]
    frame_shape: tuple[int, ...]
    dtype: str
    frames: int = 1
    # Of each element of a discrete leaf: how many values it has, and the lowest.
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    # The value of white, if a uint8 leaf turns out to be an image.
    brightest: int = 255
    categories: Categories = NONE
    # The list along whose items its first axis runs. `sizes` and `starts` are then those of one item.
    items: str = ""
    # Of a table's category: the width of its embedding if it is not one-hot, and how common each value is.
    embedding: int = 0
    shares: tuple[float, ...] = field(default=(), compare=False)
    # Of a table's number or date: whether it may be missing, as NaN.
    may_lack: bool = False
    # Of a table's date: its first and last day, and the periods in which a network sees its place.
    span: tuple[int, ...] = ()
    periods: tuple[str, ...] = ()

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.frame_shape if self.frames == 1 else (self.frames, *self.frame_shape)

    @property
    def key(self) -> str:
        """The leaf's place in the observation, in the user's own words."""
        return dotted(self.path)

    @property
    def label(self) -> str:
        return repr(self.key)

    @property
    def served_dtype(self) -> str:
        if self.categories:
            return self.categories.dtype
        return self.dtype if self.dtype in ("float32", "uint8") else "int64"

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest legal values of a discrete or binary leaf."""
        if self.kind == "binary":
            return np.array(0), np.array(1)
        lowest = np.reshape(self.starts, self.item.frame_shape)
        return lowest, lowest + np.reshape(self.sizes, self.item.frame_shape) - 1

    @property
    def item(self) -> "Leaf":
        return replace(self, frame_shape=self.frame_shape[1:], items="") if self.items else self

    @cached_property
    def _by_length(self) -> dict[int, "Leaf"]:
        return {}

    def with_length(self, length: int) -> "Leaf":
        if length not in self._by_length:
            self._by_length[length] = replace(self, frame_shape=(length, *self.frame_shape[1:]))
        return self._by_length[length]

    def blank(self) -> np.ndarray:
        """A legal frame that says nothing."""
        return np.full(self.frame_shape, self.limits[0] if self.kind == "discrete" else self.name == MASK, self.dtype)

    def holds(self, values: np.ndarray) -> bool:
        """Whether numbers of any dtype can be cast to this leaf's without a loss, and lie in its space."""
        if self.dtype == "float32":
            return True
        if values.dtype != self.dtype and not (values.astype(self.dtype) == values).all():
            return False
        return self.kind == "box" or bool(((values >= self.limits[0]) & (values <= self.limits[1])).all())

    def pick(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise RunError(f"{self.label} is missing") from None
        return observation

    def convert(self, value: Any, check_range: bool = True) -> np.ndarray:
        """A checked copy: environments may rewrite their arrays in place."""
        if self.categories:
            return np.array(self.categories.code(value, self.label))
        if (self.may_lack or self.span) and is_missing(value):
            value = math.nan
        try:
            frame = np.array(as_days(value) if self.span else value, self.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise RunError(f"{self.label} cannot be read as {'a date' if self.span else self.dtype}: {error}") from None
        if frame.shape != self.frame_shape:
            source = "one entry for each action makes" if self.name == MASK else "its space says"
            raise RunError(f"{self.label} has shape {frame.shape}, but {source} {self.frame_shape}")
        if self.dtype != "float32" and check_range:
            # A cast to integers would hide a NaN or a fraction.
            if getattr(value, "dtype", None) != frame.dtype and not (frame == value).all():
                raise RunError(f"{self.label} holds {value}, but its space has only whole numbers of {self.dtype}")
            if self.kind != "box" and ((frame < self.limits[0]) | (frame > self.limits[1])).any():
                raise RunError(f"{self.label} holds {frame}, outside {self.limits[0]} to {self.limits[1]}")
        return frame


def describe_leaf(name: str, path: Path, space: spaces.Space, in_list: bool = False) -> Leaf:
    shape = tuple(int(size) for size in space.shape or ())
    what = f"The observation's {dotted(path)!r}" if path else "The observation"
    require_at_most(math.prod(shape), MOST_NUMBERS, what, "numbers", "Shrink it in a wrapper.")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        require_at_most(sum(sizes), MOST_VALUES, what, "discrete values", "If they are amounts, make it a Box.")
        return Leaf(
            name, path, "discrete", shape, "int64", sizes=tuple(sizes), starts=tuple(np.ravel(space.start).tolist())
        )
    if isinstance(space, spaces.MultiBinary) or (isinstance(space, spaces.Box) and space.dtype == bool):
        return Leaf(name, path, "binary", shape, "int8")
    if isinstance(space, spaces.Box):
        if space.dtype == np.uint8:
            return Leaf(name, path, "box", shape, "uint8", brightest=max(1, int(space.high.max())))
        return Leaf(name, path, "box", shape, "float32" if np.issubdtype(space.dtype, np.floating) else "int64")
    raise UnfitEnvironment(
        f"{dotted(path)!r} is a {type(space).__name__} space, which tfq cannot observe{' within a list' * in_list}. "
        "Convert it in a wrapper to Box, Discrete, MultiDiscrete or MultiBinary, or to a Dict or Tuple of those."
    )
