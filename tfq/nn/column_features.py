"""What a network sees of the columns that only a table has: with missing values, of dates, or of open categories."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from tfq.config.settings import Settings
from tfq.nn.feature import Feature
from tfq.nn.runtime.arrays import Array, clip, namespace
from tfq.replay.normalization import Statistics
from tfq.spaces.categories import REFUSED
from tfq.spaces.days import DAYS_IN
from tfq.spaces.leaves import Leaf
from tfq.utils.limits import LARGEST_FLOAT32

_WEEKDAYS = np.arange(7, dtype=np.float32)


def feature_of(leaf: Leaf, columns: Sequence[Leaf], settings: Settings) -> Feature:
    """`leaf` is either the only one of `columns`, or all of them joined."""
    if leaf.embedding:
        return Codes(leaf, settings, columns)
    if leaf.span:
        return Dates(leaf, settings, columns)
    if leaf.may_lack:
        return NumbersWithGaps(leaf, settings, columns)
    if any(each.categories.other_code != REFUSED for each in columns):
        return OpenCategories(leaf, settings, columns)
    return Feature(leaf, settings, columns)


class NumbersWithGaps(Feature):
    """A missing number counts as the mean, and raises a flag, since it often says something that it is missing."""

    def __init__(self, leaf: Leaf, settings: Settings, columns: Sequence[Leaf]) -> None:
        super().__init__(leaf, settings, columns)
        self._flagged = np.flatnonzero([each.may_lack for each in columns] * leaf.frames)
        self.shape = (len(self.labels),)

    @property
    def labels(self) -> list[Hashable]:
        numbers = super().labels
        return [*numbers, *((numbers[place], "missing") for place in self._flagged)]

    def __call__(self, raw: Array, statistics: Statistics) -> Array:
        xp, flat = namespace(raw), (-1, math.prod(self.leaf.shape))
        is_present = xp.abs(raw) <= LARGEST_FLOAT32
        numbers = xp.reshape(self._scaled(xp.where(is_present, raw, np.float32(0)), statistics), flat)
        present = xp.reshape(xp.astype(is_present, "float32"), flat)
        flags = [1 - xp.take(present, self._flagged)] if len(self._flagged) else []
        return xp.concat([numbers * present, *flags])


class Dates(NumbersWithGaps):
    """A trend, and the place in each of the leaf's periods. The trend ends where the table did."""

    @property
    def labels(self) -> list[Hashable]:
        cycles = [(period, part) for period in self.leaf.periods for part in range(7 if period == "week" else 2)]
        return [
            *super().labels,
            *((self.leaf.key, frame, *each) for frame in range(self.leaf.frames) for each in cycles),
        ]

    def _scaled(self, raw: Array, statistics: Statistics) -> Array:
        return super()._scaled(clip(raw, *map(np.float32, self.leaf.span)), statistics)

    def __call__(self, raw: Array, statistics: Statistics) -> Array:
        trend = super().__call__(raw, statistics)
        if not self.leaf.periods:
            return trend
        xp = namespace(raw)
        is_present = xp.abs(days := xp.reshape(raw, (-1, 1))) <= LARGEST_FLOAT32
        days = xp.where(is_present, days, np.float32(0))
        cycles = xp.concat([part for period in self.leaf.periods for part in _place_in(period, days)])
        cycles *= xp.astype(is_present, "float32")
        return xp.concat([trend, xp.reshape(cycles, (-1, self.leaf.frames * cycles.shape[1]))])


def _place_in(period: str, days: Array) -> list[Array]:
    xp = namespace(days)
    if period == "week":
        whole = xp.floor(days)
        # With the half, no rounding of the quotient can reach the next week.
        return [xp.astype(whole - 7 * xp.floor((whole + 0.5) / 7) == _WEEKDAYS, "float32")]
    turns = days * np.float32(1 / DAYS_IN[period])
    angle = (turns - xp.floor(turns)) * np.float32(2 * math.pi)
    return [xp.sin(angle), xp.cos(angle)]


class OpenCategories(Feature):
    """One-hot. A value that training never saw lights each known one by its share, and so counts as their mean."""

    def __init__(self, leaf: Leaf, settings: Settings, columns: Sequence[Leaf]) -> None:
        super().__init__(leaf, settings, columns)
        columns = [*columns] * leaf.frames
        self._others = np.array([each.categories.other_code for each in columns]).repeat(leaf.sizes * leaf.frames)
        shares = [each.shares or np.zeros(each.sizes) for each in columns]
        # The column of `OTHER` itself has never been learned from, so it is put out.
        self._spread = (np.concatenate(shares) - (self._lit_by == self._others)).astype(np.float32)

    def __call__(self, raw: Array, statistics: Statistics) -> Array:
        xp, codes = namespace(raw), self._watched_codes(raw)
        return xp.astype(codes == self._lit_by, "float32") + xp.astype(codes == self._others, "float32") * self._spread


class Codes(Feature):
    """The index of a large category, which the encoder looks up in an embedding."""

    def __init__(self, leaf: Leaf, settings: Settings, columns: Sequence[Leaf]) -> None:
        super().__init__(leaf, settings, columns)
        self.shape = (leaf.frames,)

    @property
    def labels(self) -> list[Hashable]:
        leaf = self.leaf
        return [(leaf.key, frame, "embedded", unit) for frame in range(leaf.frames) for unit in range(leaf.embedding)]

    def __call__(self, raw: Array, statistics: Statistics) -> Array:
        # A portable file also computes the rows that it flags as not valid.
        xp = namespace(raw)
        return clip(xp.astype(xp.reshape(raw, (-1, *self.shape)), "float32"), 0.0, self.leaf.sizes[0] - 1.0)
