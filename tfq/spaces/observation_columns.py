"""The numbers of an observation, one by one, for showing them and for splitting rows by them."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfq.spaces.days import as_date
from tfq.spaces.observations import MASK, Leaf, Observation, ObservationSpec
from tfq.spaces.sequences import ItemList
from tfq.utils.numbers import roundest_between

_MOST_ELEMENTS = 64
# The share of rows by which a cut may miss its quantile, to fall on a rounder number.
_LEEWAY = 0.02


@dataclass(frozen=True, eq=False)
class Column:
    """One number of an observation, or with no `element` a large array as a whole. In a list, it is every item's."""

    name: str
    leaf: Leaf
    element: int | None
    items: ItemList | None = None

    @property
    def is_mean(self) -> bool:
        return self.element is None or bool(self.items)

    @property
    def is_amount(self) -> bool:
        """Whether it is a number, and no category or date."""
        return not (self.leaf.categories or self.leaf.span)

    @property
    def title(self) -> str:
        """The name of what `values` gives."""
        return "mean of " * self.is_mean + self.name

    def present(self, rows: Observation) -> np.ndarray:
        assert self.items
        return self.items.present(rows, np.arange(self.items.length))

    def values(self, rows: Observation) -> np.ndarray:
        """Returns a float for each row, from the newest frame. A category is its index, and a missing number NaN."""
        given = rows[self.leaf.name].astype(self.leaf.dtype, copy=False)
        frames = given.reshape(len(given), -1, math.prod(self.leaf.item.frame_shape))
        if not self.items:
            frames = frames[:, -1:]
        numbers = frames.mean(2, dtype=float) if self.element is None else frames[:, :, self.element].astype(float)
        if not self.items:
            return numbers[:, 0]
        present = self.present(rows)
        return np.asarray(numbers.sum(1, where=present) / np.maximum(present.sum(1), 1))

    def as_stored(self, number: float) -> float:
        """Rounds a number as this column's values are, so that a stored 0.7 does not lie below 0.7."""
        return float(np.float32(number)) if self.leaf.dtype == "float32" else number

    def text(self, value: float) -> str:
        """Writes a value in the user's own terms."""
        if self.leaf.categories:
            category = self.leaf.categories[int(value)]
            return "missing" if category is None else str(category)
        if self.leaf.span:
            return str(as_date(value, has_time=bool(value % 1)))
        return f"{value + 0.0:,.7g}" if abs(value) < 1e6 else f"{value:,.15g}"


def columns_of(spec: ObservationSpec) -> list[Column]:
    """Leaves out the mask, and the count of each list."""
    columns: list[Column] = []
    unshown = {MASK, *(each.count for each in spec.lists)}
    for leaf in (each for each in spec.leaves if each.name not in unshown):
        size, items = math.prod(leaf.item.frame_shape), spec.along.get(leaf.name)
        if size > _MOST_ELEMENTS:
            columns.append(Column(leaf.key, leaf, None, items))
        else:
            names = (leaf.key + f"[{':, ' * bool(items)}{index}]" * (size > 1) for index in range(size))
            columns += (Column(name, leaf, index, items) for index, name in enumerate(names))
    return columns


class Segments(NamedTuple):
    """Some rows, split by the values of one column. No segment is empty."""

    column: Column
    labels: list[str]
    of_row: np.ndarray  # an index into `labels`


def segments_of(column: Column, values: np.ndarray, count: int) -> Segments:
    """Splits numbers into about `count` equal parts, and categories into twice as many of the commonest and a rest."""
    is_missing = np.isnan(values)
    distinct, sizes = np.unique(values[~is_missing], return_counts=True)
    if column.leaf.categories or len(distinct) <= count:
        named = np.sort(distinct[np.argsort(-sizes, kind="stable")[: 2 * count]])
        labels = [*map(column.text, named), "any other"]
        places = np.where(np.isin(values, named), named.searchsorted(values), len(named))
    else:
        cuts = round_cuts(values[~is_missing], count)
        ends = list(map(column.text, cuts))
        under, more = ("under", "more") if column.is_amount else ("before", "later")
        between = (f"{low} to {under} {high}" for low, high in pairwise(ends))
        labels = [f"{under} {ends[0]}", *between, f"{ends[-1]} or {more}"]
        places = np.searchsorted([column.as_stored(each) for each in cuts], values, "right")
    places[is_missing] = len(labels)
    labels.append("missing")
    is_held = np.bincount(places, minlength=len(labels)) > 0
    return Segments(column, [labels[each] for each in np.flatnonzero(is_held)], (is_held.cumsum() - 1)[places])


def round_cuts(values: np.ndarray, count: int) -> list[float]:
    """Returns round numbers that split varied values into about `count` equal parts.

    A value that most rows share, such as a spend of 0, is still cut off from the others.
    """
    distinct, shares = np.unique(values), np.arange(1, count) / count
    lows, highs = np.quantile(values, [shares - _LEEWAY, shares + _LEEWAY], method="lower")
    lows = np.minimum(lows, distinct[-2])
    highs = np.maximum(highs, distinct[distinct.searchsorted(lows, "right")])
    return sorted({roundest_between(*ends) for ends in zip(lows.tolist(), highs.tolist(), strict=True)})
