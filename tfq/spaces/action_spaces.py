"""From a Gymnasium action space to its spec."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np
from gymnasium import spaces

from tfq.spaces.action_leaves import ActionLeaf
from tfq.spaces.actions import ActionSpec
from tfq.spaces.box import LARGEST_EXACT, BoxFactor
from tfq.spaces.categories import NONE, Categories
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.factor import Factor
from tfq.spaces.paths import Path, dotted, follow, take_name, walk
from tfq.utils.errors import UnfitEnvironment
from tfq.utils.limits import MOST_ARRAYS, MOST_VALUES, require_at_most


def describe_actions(space: spaces.Space) -> ActionSpec:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return ActionSpec(_class_name(space), (_describe_leaf(space),))
    leaves = {path: _describe_leaf(leaf, path) for path, leaf in walk(space, (), "action")}
    branches = {path[:depth] for path in leaves for depth in range(len(path))}
    tuples = {path for path in branches if isinstance(follow(space, path), spaces.Tuple)}
    return nested_actions(type(space).__name__, leaves, tuples)


def nested_actions(space: str, leaves: Mapping[Path, Factor], tuples: Collection[Path] = ()) -> ActionSpec:
    """Joins the leaves of a Dict or Tuple into one factor of each kind. `tuples` are the paths of its Tuples."""
    require_at_most(len(leaves), MOST_ARRAYS, "The action space", "arrays", "Join some into one.")
    if not leaves or not all(leaf.width for leaf in leaves.values()):
        raise UnfitEnvironment("The action space is empty, or has a leaf that is.")
    picks = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, DiscreteFactor)}
    boxes = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, BoxFactor)}
    order, taken = [*picks, *boxes], set[str]()
    starts = dict(zip(order, accumulate((leaves[path].width for path in order), initial=0), strict=False))
    parts = tuple(
        ActionLeaf(
            take_name(("action", *path), taken),
            path,
            tuple(path[:depth] in tuples for depth in range(len(path))),
            leaf.shape,
            leaf.dtype,
            starts[path],
            sum(picks[path].sizes) if path in picks else 0,
            picks[path].categories if path in picks else NONE,
        )
        for path, leaf in leaves.items()
    )
    factors = _joined_picks(picks) if picks else None, _joined_boxes(boxes) if boxes else None
    return ActionSpec(space, tuple(filter(None, factors)), parts)


def category_actions(categories: Categories) -> ActionSpec:
    """Returns the action of a table's category column."""
    return ActionSpec("Discrete", (DiscreteFactor((), "int64", (len(categories),), (0,), categories),))


def _class_name(space: spaces.Space) -> str:
    """A user's subclass goes by the name of Gymnasium's class."""
    kinds = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box
    return next((kind for kind in kinds if isinstance(space, kind)), type(space)).__name__


def _joined_picks(leaves: dict[Path, DiscreteFactor]) -> DiscreteFactor:
    sizes, starts = (tuple(chain(*(getattr(leaf, key) for leaf in leaves.values()))) for key in ("sizes", "starts"))
    require_at_most(sum(sizes), MOST_VALUES, "The action space", "discrete values", "Make some a Box.")
    return DiscreteFactor((len(sizes),), "int64", sizes, starts)


def _joined_boxes(leaves: dict[Path, BoxFactor]) -> BoxFactor:
    rounded, low, high, origins = list[bool](), list[Any](), list[Any](), list[float]()
    for path, leaf in leaves.items():
        is_whole = leaf.served_dtype == "int64"
        if is_whole and max(abs(bound or 0) for bound in leaf.low + leaf.high) > LARGEST_EXACT:
            raise UnfitEnvironment(
                f"{dotted(('action', *path))} is a Box of integers beyond {LARGEST_EXACT:,}, which is the limit "
                "within a Dict or Tuple. Shift or scale it in a wrapper."
            )
        rounded, low, high = rounded + [is_whole] * leaf.width, low + list(leaf.low), high + list(leaf.high)
        origins += leaf.origins or [0] * leaf.width
    joined = BoxFactor((len(low),), "int64" if all(rounded) else "float64", tuple(low), tuple(high))
    is_mixed = any(rounded) and not all(rounded)
    return replace(joined, origins=tuple(origins) * any(origins), rounded=tuple(rounded) * is_mixed)


def _describe_leaf(space: spaces.Space, path: Path = ()) -> Factor:
    shape = tuple(int(size) for size in space.shape or ())
    width = math.prod(shape)
    require_at_most(width, MOST_VALUES, "The action space", "components", "Group them in a wrapper.")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        sizes, starts = tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())
        remedy = "Split it into the components of a MultiDiscrete, or make it a Box."
        require_at_most(sum(sizes), MOST_VALUES, "The action space", "discrete values", remedy)
        return DiscreteFactor(shape, str(space.dtype), sizes, starts)
    if isinstance(space, spaces.MultiBinary):
        return DiscreteFactor(shape, str(space.dtype), (2,) * width, (0,) * width)
    if isinstance(space, spaces.Box):
        return BoxFactor.of(space)
    raise UnfitEnvironment(
        f"{dotted(('action', *path)) if path else 'The action space'} is a {type(space).__name__}, which no "
        "algorithm supports. Convert it in a wrapper to Discrete, MultiDiscrete, MultiBinary or Box, or to a Dict or "
        "Tuple of those."
    )
