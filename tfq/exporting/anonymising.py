"""What an export holds in the place of real observations, which may be customers' rows."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

import numpy as np

from tfq.policies.metadata import Description, InputRange
from tfq.replay.normalization import MomentsState
from tfq.spaces.observations import STATE, Leaf, Observation
from tfq.utils.limits import LARGEST_FLOAT32

_DIGITS_OF_A_RANGE = 3


def invented_example(description: Description) -> Observation:
    """One legal row of the export's inputs, as a batch. Each list has one item."""
    spec = description.spec.observations
    random = np.random.default_rng(0)
    row = {leaf.name: _invented(leaf, description.ranges.get(leaf.name), random) for leaf in spec.leaves}
    row |= {items.count: np.array(1) for items in spec.lists if items.count}
    row[STATE] = np.zeros(description.state_size)
    return description.served_inputs({name: value[None] for name, value in row.items()})


def _invented(leaf: Leaf, seen: InputRange | None, random: np.random.Generator) -> np.ndarray:
    """Numbers are drawn, since a user's encoder may divide by their sum or their spread."""
    if leaf.kind != "box":
        return np.broadcast_to(leaf.blank(), leaf.shape)
    low: Any = 0
    high: Any = leaf.brightest if leaf.dtype == "uint8" else 1
    if seen:
        low, high = (np.resize(end, leaf.shape) for end in (seen["low"], seen["high"]))
    share = random.uniform(0.25, 0.75, leaf.shape)
    return np.asarray((1 - share) * low + share * high).astype(leaf.dtype)


def widened_range(low: np.ndarray, high: np.ndarray) -> InputRange:
    """The extremes are some row's own values, so each moves outward to a round number, by under 1% of their span."""
    ends = [_widened(*pair) for pair in zip(low.tolist(), high.tolist(), strict=True)]
    return {"low": [lowest for lowest, _ in ends], "high": [highest for _, highest in ends]}


def _widened(low: float, high: float) -> tuple[float, float]:
    if not 0 < high - low < math.inf:
        return low, high
    step = Decimal(1).scaleb(math.floor(math.log10(high - low)) + 1 - _DIGITS_OF_A_RANGE)
    number = type(low)
    lowest = number(Decimal(low).quantize(step, ROUND_FLOOR))
    highest = number(Decimal(high).quantize(step, ROUND_CEILING))
    return max(lowest, -float(LARGEST_FLOAT32)), min(highest, float(LARGEST_FLOAT32))


def recentred(normalizer: Mapping[str, MomentsState]) -> dict[str, MomentsState]:
    """A normaliser's state that counts whole numbers from their mean. In training, their origin is the first row."""
    result = dict(normalizer)
    for name, moments in normalizer.items():
        if (origin := moments.get("origin")) is not None:
            shift = np.rint(moments["mean"]).astype(np.int64)
            result[name] = moments | {"origin": origin + shift, "mean": moments["mean"] - shift}
    return result
