"""From a Gymnasium action space to its spec."""

import math
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any

import numpy as np
from gymnasium import spaces

from tfq.spaces.action_leaves import Part
from tfq.spaces.actions import ActionSpec, DiscreteActions, MixedActions
from tfq.spaces.box import LARGEST_EXACT, BoxActions
from tfq.spaces.paths import Path, dotted, follow, take_name, walk
from tfq.utils.errors import UnfitEnvironment
from tfq.utils.limits import MOST_ARRAYS, MOST_VALUES, require_at_most


def describe_actions(space: spaces.Space) -> ActionSpec:
    return _describe_nested(space) if isinstance(space, spaces.Dict | spaces.Tuple) else _describe_leaf(space)


def _describe_nested(space: spaces.Dict | spaces.Tuple) -> ActionSpec:
    leaves = {path: _describe_leaf(leaf, path) for path, leaf in walk(space, (), "action")}
    require_at_most(len(leaves), MOST_ARRAYS, "The action space", "arrays", "Join some into one.")
    if not leaves or not all(leaf.width for leaf in leaves.values()):
        raise UnfitEnvironment("The action space is empty, or has a leaf that is.")
    picks = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, DiscreteActions)}
    boxes = {path: leaf for path, leaf in leaves.items() if isinstance(leaf, BoxActions)}
    order, taken = [*picks, *boxes], set[str]()
    starts = dict(zip(order, accumulate((leaves[path].width for path in order), initial=0), strict=False))
    parts = tuple(
        Part(
            take_name(("action", *path), taken),
            path,
            tuple(isinstance(follow(space, path[:depth]), spaces.Tuple) for depth in range(len(path))),
            leaf.shape,
            leaf.dtype,
            starts[path],
            sum(picks[path].sizes) if path in picks else 0,
        )
        for path, leaf in leaves.items()
    )
    kind = type(space).__name__
    if picks and boxes:
        return MixedActions(kind, _joined_picks(picks), _joined_boxes(boxes), parts)
    return replace(_joined_picks(picks) if picks else _joined_boxes(boxes), space=kind, parts=parts)


def _joined_picks(leaves: dict[Path, DiscreteActions]) -> DiscreteActions:
    sizes, starts = (tuple(chain(*(getattr(leaf, key) for leaf in leaves.values()))) for key in ("sizes", "starts"))
    require_at_most(sum(sizes), MOST_VALUES, "The action space", "discrete values", "Make some a Box.")
    return DiscreteActions("MultiDiscrete", (len(sizes),), "int64", sizes, starts)


def _joined_boxes(leaves: dict[Path, BoxActions]) -> BoxActions:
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
    joined = BoxActions("Box", (len(low),), "int64" if all(rounded) else "float64", tuple(low), tuple(high))
    is_mixed = any(rounded) and not all(rounded)
    return replace(joined, origins=tuple(origins) * any(origins), rounded=tuple(rounded) * is_mixed)


def _describe_leaf(space: spaces.Space, path: Path = ()) -> DiscreteActions | BoxActions:
    common = (type(space).__name__, tuple(int(size) for size in space.shape or ()), str(space.dtype))
    width = math.prod(common[1])
    require_at_most(width, MOST_VALUES, "The action space", "components", "Group them in a wrapper.")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        kind, counts = ("Discrete", space.n) if isinstance(space, spaces.Discrete) else ("MultiDiscrete", space.nvec)
        sizes, starts = tuple(np.ravel(counts).tolist()), tuple(np.ravel(space.start).tolist())
        remedy = "Split it into the components of a MultiDiscrete, or make it a Box."
        require_at_most(sum(sizes), MOST_VALUES, "The action space", "discrete values", remedy)
        return DiscreteActions(kind, *common[1:], sizes, starts)
    if isinstance(space, spaces.MultiBinary):
        return DiscreteActions("MultiBinary", *common[1:], (2,) * width, (0,) * width)
    if isinstance(space, spaces.Box):
        return BoxActions.of(space)
    raise UnfitEnvironment(
        f"{dotted(('action', *path)) if path else 'The action space'} is a {common[0]}, which no algorithm supports. "
        "Convert it in a wrapper to Discrete, MultiDiscrete, MultiBinary or Box, or to a Dict or Tuple of those."
    )
