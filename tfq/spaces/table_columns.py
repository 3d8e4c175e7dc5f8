"""The leaf of each kind of column in a table, and how it grows to take the rows of a later table too."""

import math
from dataclasses import replace

import numpy as np

from tfq.spaces.actions import ActionSpec
from tfq.spaces.categories import OTHER, REFUSED, Categories
from tfq.spaces.days import PERIODS
from tfq.spaces.leaves import Leaf
from tfq.spaces.observations import ObservationSpec

MOST_SEPARATE_COLUMNS = 32
"""A table with more has its columns joined, since tracing and compiling take longer with every tensor."""
_MOST_ONE_HOT, _EMBEDDING = 100, 8
# A cycle is only seen in a table that spans so many days. In a shorter one it would pass for the trend.
_SHORTEST_SPAN = {"week": 14, "year": 365}


def of_numbers(leaf: Leaf, values: np.ndarray) -> Leaf:
    return replace(leaf, may_lack=leaf.may_lack or bool(np.isnan(values).any()))


def of_dates(leaf: Leaf, days: np.ndarray) -> Leaf:
    known = days[~np.isnan(days)]
    first, last = (math.floor(known.min()), math.ceil(known.max())) if len(known) else (0, 0)
    cycles = [period for period, shortest in _SHORTEST_SPAN.items() if last - first >= shortest]
    return replace(of_numbers(leaf, days), span=(first, last), periods=("day",) * bool((known % 1).any()) + (*cycles,))


def of_categories(leaf: Leaf, categories: Categories, codes: np.ndarray) -> Leaf:
    """A column that takes new values keeps the share of each known one, so that a new one can count as their mean."""
    embedding, shares = _EMBEDDING * (len(categories) > _MOST_ONE_HOT), np.zeros(0)
    if categories.other_code != REFUSED and not embedding:
        shares = (np.bincount(codes.ravel(), minlength=len(categories)) / codes.size).round(4)
    return replace(_with_categories(leaf, categories), embedding=embedding, shares=tuple(shares.tolist()))


def _with_categories(leaf: Leaf, categories: Categories) -> Leaf:
    return replace(leaf, categories=categories, sizes=(len(categories),))


def column_by_column(spec: ObservationSpec) -> ObservationSpec:
    """Returns the form that a user's own encoder gets: each column under its name, and each category one-hot."""
    return replace(spec, leaves=tuple(replace(leaf, embedding=0) for leaf in spec.leaves), is_joined=False)


def widened(old: ObservationSpec, new: ObservationSpec, keeps_unknown: bool = False) -> ObservationSpec:
    """Returns columns that take all that either takes, laid out for a network of `old`.

    Only `new` says whether a column takes unknown values, unless `keeps_unknown`. Other columns or kinds are left as
    `new` has them.
    """
    by_name = {leaf.name: leaf for leaf in new.leaves}
    if by_name.keys() != {leaf.name for leaf in old.leaves}:
        return new
    leaves = tuple(widened_leaf(leaf, by_name[leaf.name], keeps_unknown) for leaf in old.leaves)
    return replace(new, leaves=leaves, is_joined=old.is_joined)


def widened_leaf(old: Leaf, new: Leaf, keeps_unknown: bool = False) -> Leaf:
    if old.categories and new.categories:
        return _with_both_categories(old, new, keeps_unknown)
    leaf = replace(new, may_lack=old.may_lack or new.may_lack)
    if not (old.span and new.span):
        return leaf
    periods = tuple(period for period in PERIODS if period in old.periods + new.periods)
    return replace(leaf, span=(min(old.span + new.span), max(old.span + new.span)), periods=periods)


def _with_both_categories(old: Leaf, new: Leaf, keeps_unknown: bool) -> Leaf:
    if len({isinstance(each.categories.known[0], str) for each in (old, new) if each.categories.known}) > 1:
        return new
    values = [*(each for each in old.categories if keeps_unknown or each != OTHER), *new.categories]
    # One table has 2 where the other has 2.5.
    if kinds := [kind for kind in (float, int) if kind in map(type, values)]:
        values = [each if each in (None, OTHER) else kinds[0](each) for each in values]
    categories = Categories.of(values)
    shares = np.zeros(len(categories) * (categories.other_code != REFUSED and not old.embedding))
    if len(shares):
        shares[new.categories.places_in(categories)] = new.shares or 1 / len(new.categories)
    return replace(_with_categories(new, categories), embedding=old.embedding, shares=tuple(shares.tolist()))


def has_grown(old: Leaf, new: Leaf) -> bool:
    """Whether `new` is what `widened_leaf` may make of `old`."""
    if old.categories and new.categories:
        return old.frames == new.frames and set(old.categories.known) <= set(new.categories.known)
    grown = replace(old, may_lack=new.may_lack, span=new.span, periods=new.periods)
    return bool(old.span) == bool(new.span) and grown == new


def differ_in_categories(old: ActionSpec, new: ActionSpec) -> bool:
    """And in nothing else."""
    theirs, ours = old.categories_by_output, new.categories_by_output
    has_same_box = old.box.has_space_of(new.box) if old.box and new.box else old.box == new.box
    has_same_columns = [part.name for part in old.parts] == [part.name for part in new.parts]
    return theirs != ours and theirs.keys() == ours.keys() and has_same_box and has_same_columns
