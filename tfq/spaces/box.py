"""The components of an action that are a Box, of any dtype and with any bounds, as choices near -1 to 1."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from tfq.spaces.factor import ActionDistribution, Factor, Random
from tfq.utils.arrays import NUMPY, Array
from tfq.utils.errors import UnfitEnvironment

_FLOAT32 = np.dtype("float32")
# Between a component's bounds. Where float32 has fewer, actions are computed and served as float64.
_FEWEST_LEVELS = 256
# Below this, float32 holds every whole number and the halves between them.
LARGEST_EXACT = 2**22
_MOST_INT64 = 2**63 - 1
# Of a distribution's width. A table keeps an action as a float32 choice.
_SLACK = 5e-5


class Scaling(NamedTuple):
    """A choice becomes the action `anchor + clip(centre + half_range * choice, lowest, highest)`."""

    centre: np.ndarray
    half_range: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    anchor: np.ndarray  # the part of a large whole number that a float would round


class Extent(NamedTuple):
    """For each component, in float64 and as offsets from its anchor."""

    lowest: np.ndarray
    highest: np.ndarray
    start: np.ndarray  # what the choice -1 stands for
    end: np.ndarray  # and the choice 1
    half_step: np.ndarray  # how far rounding to a whole number reaches
    resolution: np.ndarray  # the relative error of a served float


@dataclass(frozen=True)
class BoxFactor(Factor):
    """`None` stands for a missing bound, which JSON has no number for."""

    low: tuple[float | None, ...]
    high: tuple[float | None, ...]
    # Where a component lacks a bound, a choice of 0 means the legal action nearest to 0. Empty means 0 for all.
    origins: tuple[float, ...] = ()
    # Where the leaves of a Dict or Tuple mix floats and whole numbers: which components are whole.
    rounded: tuple[bool, ...] = ()

    key = "box"
    choice_dtype = "float32"

    @classmethod
    def of(cls, space: spaces.Box) -> Self:
        number, reach = float if space.dtype.kind == "f" else int, _reach(space.dtype)
        # Gymnasium stores an integer's infinity as the dtype's limit, and notes it apart.
        written = (
            [number(bound) if is_given else None for bound, is_given in zip(bounds.flat, given.flat, strict=True)]
            for bounds, given in ((space.low, space.bounded_below), (space.high, space.bounded_above))
        )
        pairs = list(zip(*written, strict=True))
        # All of int8 or uint16 is a range that someone may mean.
        if number is float or space.dtype.itemsize >= 4:
            pairs = [_without_stand_ins(low, high, *reach) for low, high in pairs]
        if number is int and any((bound or 0) > _MOST_INT64 for pair in pairs for bound in pair):
            raise UnfitEnvironment("The action space lies beyond int64, in which whole actions are served.")
        origins = tuple(max(low or 0, 0) + min(high or 0, 0) if None in (low, high) else 0 for low, high in pairs)
        low, high = tuple(low for low, _ in pairs), tuple(high for _, high in pairs)
        return cls(tuple(map(int, space.shape)), str(space.dtype), low, high, origins if any(origins) else ())

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_bounded(self) -> bool:
        return None not in self.low + self.high

    @cached_property
    def is_whole(self) -> np.ndarray:
        """For each component, whether it takes whole numbers alone."""
        return np.array(self.rounded or [self.served_dtype == "int64"] * self.width, bool)

    @property
    def spans(self) -> np.ndarray:
        """Of a bounded one: how far apart each component's bounds are."""
        return np.array(self.high) - np.array(self.low)

    @property
    def title(self) -> str:
        return f"Box {list(self.shape)}" if self.shape else "a number"

    @property
    def ranges(self) -> str:
        ends = zip(self.low, self.high, strict=True)
        spans = [
            f"{-math.inf if low is None else low:g} to {math.inf if high is None else high:g}" for low, high in ends
        ]
        return f"{', '.join(spans):.200}"

    @cached_property
    def limits(self) -> list[tuple[Any, Any]]:
        """Each component's bounds, or else the dtype's reach. They are Python numbers, so whole ones are exact."""
        least, most = _reach(np.dtype(self.dtype))
        pairs = (_without_stand_ins(*pair, least, most) for pair in zip(self.low, self.high, strict=True))
        return [
            (min(least, high or 0) if low is None else low, max(most, low or 0) if high is None else high)
            for low, high in pairs
        ]

    def has_space_of(self, other: Factor) -> bool:
        """How choices map to actions may differ, since a stored policy keeps the mapping that it was trained with."""
        return (
            isinstance(other, BoxFactor)
            and (self.shape, self.dtype) == (other.shape, other.dtype)
            and np.array_equal(np.array(self.limits, float), np.array(other.limits, float))
        )

    @cached_property
    def served_dtype(self) -> str:
        if not np.issubdtype(self.dtype, np.floating):
            return "int64"
        if np.dtype(self.dtype).itemsize <= 4:
            return "float32"
        low, high = np.transpose(self.limits)
        with np.errstate(over="ignore", invalid="ignore"):
            step = np.maximum(np.spacing(np.maximum(-low, high).astype(_FLOAT32)), np.finfo(_FLOAT32).tiny)
            is_resolved = (high - low >= _FEWEST_LEVELS * step) | ((low == high) & (low.astype(_FLOAT32) == low))
        return "float32" if is_resolved.all() and max(map(abs, self.origins), default=0) < 2**16 else "float64"

    @cached_property
    def scaling(self) -> Scaling:
        """A component that lacks a bound is not rescaled."""
        dtype, components = np.dtype("float64") if self.served_dtype == "float64" else _FLOAT32, []
        origins = self.origins or (0,) * self.width
        for low, high, origin, (least, most) in zip(self.low, self.high, origins, self.limits, strict=True):
            start, end = (origin - 1, origin + 1) if low is None or high is None else (low, high)
            is_far_out = self.served_dtype == "int64" and abs(start + end) > max(end - start, LARGEST_EXACT)
            anchor = int((start + end) // 2) if is_far_out else 0
            start, end = (start - anchor) / 2, (end - anchor) / 2
            inside = _inwards(least - anchor, dtype, np.inf), _inwards(most - anchor, dtype, -np.inf)
            components.append((start + end, end - start, *inside, anchor))
        *floats, anchors = list(zip(*components, strict=True)) or [()] * len(Scaling._fields)
        return Scaling._make([*(np.array(column, dtype) for column in floats), np.array(anchors, np.int64)])

    @property
    def resting_choice(self) -> np.ndarray:
        """The choice of the legal action nearest to 0."""
        return self.to_choice(np.zeros(self.width))[0].clip(-1, 1)

    def to_env(self, choice: Array, xp: Any) -> Array:
        centre, half_range, lowest, highest, anchor = self.scaling
        if self.served_dtype == "float64":
            choice = xp.astype(choice, "float64")
        action = xp.minimum(xp.maximum(centre + half_range * choice, lowest), highest)
        if self.rounded:
            action = xp.where(np.array(self.rounded), xp.round(action), action)
        if self.served_dtype == "int64":
            action = xp.astype(xp.round(action), "int64") + anchor
        return xp.reshape(action, (-1, *self.shape))

    def to_choice(self, action: np.ndarray) -> np.ndarray:
        centre, half_range, _, _, anchor = self.scaling
        shifted = action.reshape(-1, self.width) - anchor - centre
        return (shifted / np.where(half_range > 0, half_range, 1)).astype(_FLOAT32)

    def contains(self, action: np.ndarray) -> bool:
        rows, (low, high) = action.reshape(-1, self.width), np.transpose(self.limits)
        return bool(((rows >= low) & (rows <= high)).all())

    def logged_choice(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An action that a file has rounded across a bound still lies in the space."""
        rows, (low, high) = action.reshape(-1, self.width), np.transpose(np.array(self.limits, float))
        inside = np.clip(rows, low, high)
        return self.to_choice(inside), np.asarray(np.isclose(rows, inside, rtol=1e-6, atol=0).all(1))

    def choices_at(self, points: np.ndarray) -> np.ndarray:
        # Some components take whole numbers only.
        return self.to_choice(self.to_env((2 * points - 1).astype(_FLOAT32), np))

    def binned(self, choice: np.ndarray, bins: int) -> np.ndarray:
        return ((choice + 1) * bins / 2).clip(0, bins - 1).astype(int)

    def bin_counts(self, bins: int) -> tuple[int, ...]:
        return (bins,) * self.width

    def distance(self, choice: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(choice - other).mean(1) / 2)

    def random_choice(self, rows: Array, mask: Array | None, random: Random, xp: Any = NUMPY) -> Array:
        return 2 * random.random((rows, self.width), np.float32) - 1

    @cached_property
    def extent(self) -> Extent:
        centre, half_range, lowest, highest = (each.astype(float) for each in self.scaling[:4])
        anchors = self.scaling.anchor.tolist()
        # In float32, the bounds of whole numbers may have moved inwards.
        for place in np.flatnonzero(self.is_whole):
            lowest[place], highest[place] = (bound - anchors[place] for bound in self.limits[place])
        is_bounded = np.array([None not in bounds for bounds in zip(self.low, self.high, strict=True)], bool)
        start = np.where(is_bounded, lowest, centre - half_range)
        end = np.where(is_bounded, highest, centre + half_range)
        resolution = 0.0 if self.served_dtype == "int64" else float(np.finfo(self.served_dtype).eps)
        return Extent(lowest, highest, start, end, 0.5 * self.is_whole, resolution * ~self.is_whole)

    def to_offsets(self, action: Array, xp: Any) -> Array:
        """Returns `[rows, width]` actions less their anchors, in float64."""
        if self.served_dtype == "int64":
            action = xp.astype(action, "int64") - self.scaling.anchor
        return xp.astype(action, "float64")

    def from_offsets(self, offsets: Array, xp: Any) -> Array:
        """Returns the nearest actions of the space."""
        nearest = xp.where(self.is_whole, xp.round(offsets), offsets)
        action = xp.astype(xp.minimum(xp.maximum(nearest, self.extent.lowest), self.extent.highest), self.served_dtype)
        return action + self.scaling.anchor if self.served_dtype == "int64" else action

    def uniform(self, mask: Array | None, xp: Any = NUMPY, *, even: bool = False) -> ActionDistribution:
        start, end = self.extent.start, self.extent.end
        if even:
            return _Between(self, start - self.extent.half_step, end + self.extent.half_step, xp)
        return _AnyChoice(self, start, end, xp)

    def near(self, centre: Array, reach: float, xp: Any = NUMPY) -> ActionDistribution:
        middle = self.to_offsets(centre, xp)
        radius = reach * self.scaling.half_range.astype(float) * ~self.is_whole
        start = xp.maximum(middle - radius, self.extent.lowest)
        return _Between(self, start, xp.minimum(middle + radius, self.extent.highest), xp)


class _Between:
    """Each component is drawn uniformly between two offsets, and then rounded and clipped as the space needs."""

    def __init__(self, factor: BoxFactor, start: Array, end: Array, xp: Any) -> None:
        self._factor, self._start, self._end, self._xp = factor, start, end, xp

    def sample(self, rows: Array, random: Random) -> Array:
        share = random.random((rows, self._factor.width), np.float64)
        return self._factor.from_offsets(share * (self._end - self._start) + self._start, self._xp)

    def log_prob(self, action: Array) -> Array:
        """A component has a probability where a stretch of draws leads to its value, and otherwise a density."""
        xp, extent = self._xp, self._factor.extent
        value, length = self._factor.to_offsets(action, xp), self._end - self._start
        first = xp.maximum(xp.where(value > extent.lowest, value - extent.half_step, -math.inf), self._start)
        last = xp.minimum(xp.where(value < extent.highest, value + extent.half_step, math.inf), self._end)
        # Rounding to the action's dtype may carry a draw across an end.
        slack = xp.abs(value) * extent.resolution + _SLACK * length
        stretch = xp.where(last > first, last - first, 1.0)
        log_prob = xp.log(stretch / xp.where(length > 0, length, 1.0))
        return xp.sum(xp.where(last + slack >= first, log_prob, -math.inf))


class _AnyChoice(_Between):
    """The same distribution from -1 to 1, with the very draws that training takes."""

    def sample(self, rows: Array, random: Random) -> Array:
        factor, xp = self._factor, self._xp
        return xp.reshape(factor.to_env(factor.random_choice(rows, None, random, xp), xp), (-1, factor.width))


def _reach(dtype: np.dtype) -> tuple[Any, Any]:
    """How far an action without a bound may go."""
    if dtype.kind == "f":
        most: Any = min(float(np.finfo(dtype).max), 1e30)
    elif dtype.itemsize < 4:
        return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    else:
        most = int(_inwards(min(np.iinfo(dtype).max, _MOST_INT64), _FLOAT32, -np.inf))
    return 0 if dtype.kind == "u" else -most, most


def _without_stand_ins(low: Any, high: Any, least: Any, most: Any) -> tuple[Any, Any]:
    """Environments write "no bound" as the largest number of a type too. A narrow range out there is meant as it is."""
    is_low_missing = low is None or (low <= least < 0 and (high is None or high > least / 2))
    is_high_missing = high is None or (high >= most and (low is None or low < most / 2))
    return None if is_low_missing else low, None if is_high_missing else high


def _inwards(bound: Any, dtype: np.dtype, inside: float) -> Any:
    """Rounding a bound must not move it outwards."""
    rounded = dtype.type(bound)
    has_left = float(rounded) < bound if inside > 0 else float(rounded) > bound
    rounded = np.nextafter(rounded, dtype.type(inside)) if has_left else rounded
    # TensorFlow takes a subnormal number for 0.
    return (
        np.copysign(np.finfo(dtype).tiny, rounded) if 0 < rounded * np.sign(inside) < np.finfo(dtype).tiny else rounded
    )
