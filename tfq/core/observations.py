"""Any supported observation as a flat dict of named arrays. The names are also the inputs of the SavedModel."""

import keyword
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from gymnasium import spaces

from tfq.core.categories import NONE, Categories
from tfq.core.errors import RunError, UnfitEnvironment
from tfq.core.limits import MOST_ARRAYS, MOST_NUMBERS, MOST_VALUES, require_at_most

MASK = "action_mask"
STATE = "recurrent_state"

Observation = dict[str, Any]
MaskSource = Literal["observation", "info", "method"]


@dataclass(frozen=True)
class Leaf:
    """One array of an observation."""

    name: str
    path: tuple[str | int, ...]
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

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.frame_shape if self.frames == 1 else (self.frames, *self.frame_shape)

    @property
    def key(self) -> str:
        """The leaf's place in the observation, in the user's own words."""
        return _dotted(self.path)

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
        lowest = np.reshape(self.starts, self.frame_shape)
        return lowest, lowest + np.reshape(self.sizes, self.frame_shape) - 1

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
        try:
            frame = np.array(value, self.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise RunError(f"{self.label} cannot be read as {self.dtype}: {error}") from None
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


@dataclass(frozen=True)
class ObservationSpec:
    leaves: tuple[Leaf, ...]
    mask_source: MaskSource | None = None

    @classmethod
    def of(
        cls, space: spaces.Space, frames: int = 1, mask_source: MaskSource | None = None, mask_size: int = 0
    ) -> Self:
        leaves: list[Leaf] = []
        parts, taken = list(_walk(space, ())), {MASK, STATE}
        require_at_most(len(parts), MOST_ARRAYS, "The observation", "arrays", "Join some into one Box.")
        for path, part in parts:
            if mask_source == "observation" and path == (MASK,):
                leaves.append(Leaf(MASK, path, "binary", (mask_size,), "int8"))
            elif not (mask_source == "observation" and path[0] == MASK):
                leaves.append(replace(_describe(_take_name(path, taken), path, part), frames=frames))
        if mask_source and all(leaf.name != MASK for leaf in leaves):
            leaves.append(Leaf(MASK, (MASK,), "binary", (mask_size,), "int8"))
        if not leaves:
            raise UnfitEnvironment("The observation space is empty.")
        return cls(tuple(leaves), mask_source)

    @cached_property
    def seen(self) -> tuple[Leaf, ...]:
        """The leaves that the network sees: all but a mask from outside the observation."""
        return tuple(leaf for leaf in self.leaves if leaf.name != MASK or self.mask_source == "observation")

    @property
    def renamed(self) -> str:
        """The keys that the export has to call otherwise, if there are any."""
        return ", ".join(f"{leaf.label} is {leaf.name}" for leaf in self.leaves if leaf.name != leaf.key)

    @cached_property
    def stacked(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.frames > 1)

    def flatten(self, observation: Any, mask: Any = None, terminal: bool = False) -> Observation:
        """Splits one raw observation. Nothing is learned from a terminal one, so its values may be out of range."""
        frame = {}
        for leaf in self.leaves:
            if not leaf.path:
                value = observation
            elif leaf.name == MASK:
                value = _joined(mask if mask is not None else leaf.pick(observation))
            else:
                value = leaf.pick(observation)
            frame[leaf.name] = leaf.convert(value, not terminal)
        return frame

    def placeholder(self) -> Observation:
        """A legal frame, to stand where a terminated step has given none."""
        lowest = {leaf.name: leaf.limits[0] if leaf.kind == "discrete" else leaf.name == MASK for leaf in self.leaves}
        return {leaf.name: np.full(leaf.frame_shape, lowest[leaf.name], leaf.dtype) for leaf in self.leaves}

    def require_finite(self, observation: Observation) -> None:
        for leaf in self.leaves:
            if leaf.dtype == "float32" and not is_finite(observation[leaf.name]):
                raise RunError(f"{leaf.label} holds NaN, infinity or a number too large for float32")

    def stack(self, previous: Observation | None, frame: Observation) -> Observation:
        """Appends a frame to the previous stack, oldest first. An episode starts with its first frame repeated."""
        stacked = dict(frame)
        for leaf in self.stacked:
            newest = frame[leaf.name][None]
            older = newest.repeat(leaf.frames - 1, 0) if previous is None else previous[leaf.name][1:]
            stacked[leaf.name] = np.concatenate([older, newest])
        return stacked

    def to_json(self) -> dict[str, Any]:
        return {"leaves": [without_empty(asdict(leaf)) for leaf in self.leaves], "mask_source": self.mask_source}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        leaves = [with_tuples(leaf) for leaf in content["leaves"]]
        return cls(tuple(Leaf(**leaf) for leaf in leaves), content["mask_source"])


def is_finite(array: np.ndarray) -> bool:
    """For float32 values."""
    values = array.ravel()
    # For a few numbers, Python is the faster way, and its float64 sum of float32 values cannot overflow.
    if len(values) <= 64:
        return math.isfinite(sum(values.tolist()))
    # For many, a dot product is, since it writes nothing. But large finite values overflow it too.
    with np.errstate(all="ignore"):
        return math.isfinite(values.dot(values)) or bool(np.isfinite(values).all())


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    """A spec's fields as they were before JSON turned its tuples into lists."""
    kinds = {"categories": Categories}
    return {key: kinds.get(key, tuple)(value) if isinstance(value, list) else value for key, value in fields.items()}


def without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """A spec that needs none of the later fields stays readable for earlier releases."""
    return {key: value for key, value in fields.items() if value or key not in ("origins", "categories")}


def _walk(space: spaces.Space, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            if not isinstance(key, str | int):
                raise UnfitEnvironment(f"The observation has the key {key!r}. A key must be text or a Python int.")
            yield from _walk(part, (*path, key))
    else:
        yield path, space


def _describe(name: str, path: tuple[str | int, ...], space: spaces.Space) -> Leaf:
    shape = tuple(int(size) for size in space.shape or ())
    what = f"The observation's {_dotted(path)!r}" if path else "The observation"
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
        f"{_dotted(path)!r} is a {type(space).__name__} space, which tfq cannot observe. Convert it in a wrapper to "
        "Box, Discrete, MultiDiscrete or MultiBinary, or to a Dict or Tuple of those."
    )


def _dotted(path: tuple[str | int, ...]) -> str:
    return ".".join(map(str, path if path and isinstance(path[0], str) else ("observation", *path)))


def _take_name(path: tuple[str | int, ...], taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", _dotted(path))
    if not name[:1].isalpha():
        name = f"input_{name}"
    # TensorFlow refuses Python's keywords, and treats names alike that differ only in case or in `.` and `_`.
    while keyword.iskeyword(name) or name == "self" or name.lower().replace(".", "_") in taken:
        name += "_"
    taken.add(name.lower().replace(".", "_"))
    return name


def _joined(mask: Any) -> np.ndarray:
    """Gymnasium writes a MultiDiscrete mask as nested tuples of arrays, and SB3-Contrib as one long array."""
    is_sequence = isinstance(mask, tuple | list) or (getattr(mask, "dtype", None) == np.dtype(object) and mask.ndim)
    if is_sequence and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_joined(part) for part in mask])
    return np.ravel(mask)
