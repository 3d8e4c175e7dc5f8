"""A decision tree (Breiman et al. 1984), grown where it gains most.

A discrete action is one-hot, so one squared error serves every kind of action. On one-hot rows, it is Gini's impurity.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfq.evaluation.report.names import Names
from tfq.evaluation.report.surrogate.base import Examples
from tfq.spaces.observation_columns import Column
from tfq.spaces.observations import Observation
from tfq.utils.numbers import roundest_between

_MOST_LEAVES, _MOST_OPTIONS, _MOST_CATEGORIES = 8, 16, 12
_SMALLEST_LEAF = 0.01


class Condition(NamedTuple):
    """It holds for a number below `cut`, or for one of `categories`. It never holds for a missing number."""

    column: Column
    cut: float = math.inf
    categories: tuple[float, ...] = ()

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.isin(values, self.categories) if self.categories else values < self.column.as_stored(self.cut)

    def __str__(self) -> str:
        column = self.column
        if self.categories:
            return f"{column.title} is {' or '.join(map(column.text, self.categories))}"
        return f"{column.title} is known" if self.cut == math.inf else f"{column.title} < {column.text(self.cut)}"


@dataclass(frozen=True)
class Leaf:
    choice: np.ndarray
    share: float  # of all examples

    kind = "tree"
    size = 0

    def choices(self, rows: Observation) -> np.ndarray:
        return np.tile(self.choice, (len(next(iter(rows.values()))), 1))

    def lines(self, names: Names) -> Iterator[str]:
        yield f"{names.action(self.choice)}   ({self.share:.0%} of decisions)"


@dataclass(frozen=True)
class Branch:
    condition: Condition
    then: "Branch | Leaf"
    otherwise: "Branch | Leaf"

    kind = "tree"

    @property
    def size(self) -> int:
        return 1 + self.then.size + self.otherwise.size

    def choices(self, rows: Observation) -> np.ndarray:
        holds = self.condition.holds(self.condition.column.values(rows))
        return np.where(holds[:, None], self.then.choices(rows), self.otherwise.choices(rows))

    def lines(self, names: Names) -> Iterator[str]:
        yield f"if {self.condition}:"
        yield from (f"    {line}" for line in self.then.lines(names))
        first, *others = self.otherwise.lines(names)
        if isinstance(self.otherwise, Branch):
            yield from (f"else {first}", *others)
        else:
            yield from ("else:", f"    {first}")


class _Split(NamedTuple):
    gain: float
    place: int  # of the column
    condition: Condition


@dataclass(eq=False)
class _Node:
    rows: np.ndarray
    split: _Split | None  # the best that there is
    children: list["_Node"] = field(default_factory=list)


def trees(examples: Examples) -> Iterator[Branch | Leaf]:
    """Yields the tree at each size, from a single leaf on."""
    targets = _targets(examples)
    fewest = max(int(_SMALLEST_LEAF * len(targets)), 3)

    def node_of(rows: np.ndarray) -> _Node:
        centred = targets[rows] - targets[rows].mean(0)
        places = range(len(examples.columns)) if np.abs(centred).max() > 1e-6 else ()
        splits = (_best_split(examples, place, rows, centred, fewest) for place in places)
        return _Node(rows, max(filter(None, splits), key=lambda split: split.gain, default=None))

    leaves = [root := node_of(np.arange(len(targets)))]
    yield _frozen(root, examples)
    while len(leaves) < _MOST_LEAVES:
        node = max(leaves, key=lambda leaf: leaf.split.gain if leaf.split else 0)
        if not node.split:
            return
        holds = node.split.condition.holds(examples.values[node.split.place, node.rows])
        node.children = [node_of(node.rows[holds]), node_of(node.rows[~holds])]
        leaves = [*(leaf for leaf in leaves if leaf is not node), *node.children]
        yield _frozen(root, examples)


def _targets(examples: Examples) -> np.ndarray:
    picks, amounts = np.split(examples.choices, [len(examples.actions.sizes)], 1)
    one_hot = [each[:, None] == _commonest(each, _MOST_OPTIONS) for each in picks.T]
    return np.hstack([*one_hot, amounts], dtype=np.float32, casting="unsafe")


def _commonest(values: np.ndarray, most: int) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:most]]


def _best_split(examples: Examples, place: int, rows: np.ndarray, centred: np.ndarray, fewest: int) -> _Split | None:
    column, values = examples.columns[place], examples.values[place, rows]
    if column.leaf.categories:
        return _best_set(column, place, values, centred, fewest)
    gain, low, high = _best_cut(values, centred, fewest)
    if not gain:
        return None
    return _Split(gain, place, Condition(column, math.inf if math.isnan(high) else roundest_between(low, high)))


def _best_set(column: Column, place: int, values: np.ndarray, centred: np.ndarray, fewest: int) -> _Split | None:
    """Orders the common categories along their targets' main axis (Coppersmith et al. 1999). The rest count as one."""
    common = np.sort(_commonest(values, _MOST_CATEGORIES))
    groups = np.where(np.isin(values, common), common.searchsorted(values), len(common))
    counts = np.bincount(groups)
    means = np.stack([np.bincount(groups, each) for each in centred.T], 1) / counts[:, None]
    places = means @ np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
    gain, low, _ = _best_cut(places[groups], centred, fewest)
    if not gain:
        return None
    is_low = places <= low
    # The side without the rest can be listed. If there is no rest, the shorter list is taken.
    lists_low = not is_low[-1] if len(counts) > len(common) else is_low.mean() <= 0.5
    return _Split(gain, place, Condition(column, categories=tuple(common[is_low[: len(common)] == lists_low].tolist())))


def _best_cut(values: np.ndarray, centred: np.ndarray, fewest: int) -> tuple[float, float, float]:
    """Returns the squared error that it saves, and the values on both sides of it. Missing values are sorted last."""
    count, order = len(values), values.argsort()
    if count < 2 * fewest:
        return 0.0, math.nan, math.nan
    ordered, before = values[order], np.arange(1, count)
    sums = centred[order[:-1]].cumsum(0)
    gains = np.einsum("ij,ij->i", sums, sums) * (count / before / (count - before))
    differs = (ordered[:-1] != ordered[1:]) & ~np.isnan(ordered[:-1])
    gains *= differs & (before >= fewest) & (count - before >= fewest)
    best = int(gains.argmax())
    return float(gains[best]), float(ordered[best]), float(ordered[best + 1])


def _frozen(node: _Node, examples: Examples) -> Branch | Leaf:
    """Leaves out each condition whose answer changes nothing."""
    share = len(node.rows) / len(examples.choices)
    if not (node.children and node.split):
        choices, picks = examples.choices[node.rows], len(examples.actions.sizes)
        typical = [*(_commonest(each, 1)[0] for each in choices.T[:picks]), *choices[:, picks:].mean(0)]
        return Leaf(np.array(typical, examples.actions.choice_dtype), share)
    then, otherwise = (_frozen(child, examples) for child in node.children)
    if isinstance(then, Leaf) and isinstance(otherwise, Leaf) and (then.choice == otherwise.choice).all():
        return Leaf(then.choice, share)
    return Branch(node.split.condition, then, otherwise)
