"""Rows as cells of a coarse grid, so that one which was saved with fewer digits still has the same hash."""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.hashing import MOST_HASHED_COLUMNS, row_hashes
from tfq.spaces.categories import Categories
from tfq.spaces.observations import MASK

Input = tuple[str, int]
"""An observed array by its key in lower case, and a place in it."""

_MOST_ACTION_COLUMNS = 32


class Column(NamedTuple):
    """The values of a number, or the codes of a category. `names` hashes the latter, since logs number them apart."""

    values: np.ndarray
    is_number: bool
    names: np.ndarray | None = None


class Units(NamedTuple):
    """For each column, a centre and a spread that no outlier moves."""

    centres: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[Column], rows: np.ndarray) -> Self:
        found = [_centre_and_spread(each.values[rows]) if each.is_number else (0.0, 1.0) for each in columns]
        return cls(*np.transpose(found))


def _centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    if not len(values := values[~np.isnan(values)]):
        return 0.0, 1.0
    low, high = np.percentile(values, [10, 90])
    usual = values.clip(low, high) if high > low else values
    return float(usual.mean(dtype=float)), float(usual.std(dtype=float)) or 1.0


class Grid(NamedTuple):
    columns: tuple[int, ...]
    bins: float  # to a spread
    offset: float = 0.382  # of the bins' edges, which must not fall on round numbers
    window: int = 0  # how many of the following rows belong to a row's cell. Below 0, of the preceding ones

    def cells(self, columns: Sequence[Column], units: Units, rows: np.ndarray) -> np.ndarray:
        """Returns a hash for each of `rows`."""
        hashes = row_hashes(self._binned(columns, units, rows))
        if not self.window:
            return hashes
        return row_hashes(np.roll(hashes, -shift) for shift in range(min(self.window, 0), max(self.window, 0) + 1))

    def _binned(self, columns: Sequence[Column], units: Units, rows: np.ndarray) -> Iterator[np.ndarray]:
        for place in self.columns:
            column = columns[place]
            values = column.values[rows]
            if column.is_number:
                bins = np.floor((values - units.centres[place]) * (self.bins / units.spreads[place]) + self.offset)
                # NaN has many spellings in bits.
                yield np.where(np.isnan(bins), np.inf, bins)
            else:
                yield values if column.names is None else column.names[values]


def inputs_of(log: Dataset) -> list[Input]:
    """Picks the observed numbers to hash: all of a few, and an even spread of many."""
    leaves = [leaf for leaf in log.spec.observations.leaves if leaf.name != MASK]
    ends = np.cumsum([math.prod(leaf.frame_shape) for leaf in leaves])
    picked = np.unique(np.linspace(0, ends[-1] - 1, MOST_HASHED_COLUMNS).round().astype(int))
    owners = ends.searchsorted(picked, "right")
    places = picked - np.append(0, ends)[owners]
    return [(leaves[owner].key.casefold(), int(place)) for owner, place in zip(owners, places, strict=True)]


def columns_of(log: Dataset, inputs: Sequence[Input]) -> list[Column] | None:
    """Returns the inputs, then the action's components, then the reward. None means that the log lacks an input."""
    leaves = {leaf.key.casefold(): leaf for leaf in log.spec.observations.leaves}
    columns = []
    for key, place in inputs:
        if key not in leaves or place >= math.prod(leaves[key].frame_shape):
            return None
        leaf = leaves[key]
        values = log.observation[leaf.name].reshape(len(log.reward), -1)[:, place]
        columns.append(Column(values, leaf.kind == "box", _names(leaf.categories)))
    names = _names(log.spec.actions.categories)
    columns += [Column(each, each.dtype.kind == "f", names) for each in log.choice.T[:_MOST_ACTION_COLUMNS]]
    return [*columns, Column(log.reward, True)]


def _names(categories: Categories) -> np.ndarray | None:
    if not categories:
        return None
    # One file has 2 where another has 2.0.
    values = ("" if each is None else each for each in categories)
    texts = (each if isinstance(each, str) else repr(int(each) if each == int(each) else each) for each in values)
    return np.array([zlib.crc32(text.encode()) for text in texts])


def found_in(keys: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each cell its place among the sorted `keys`, and whether it is there. Keys may have fewer bits."""
    cells = cells.astype(keys.dtype)
    places = keys.searchsorted(cells).clip(max=len(keys) - 1)
    return places, keys[places] == cells
