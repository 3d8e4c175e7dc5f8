"""The columns of an action, one by one, for counting and showing them."""

import math
from typing import NamedTuple

import numpy as np

from tfq.spaces.actions import ActionSpec
from tfq.spaces.factor import Factor


class Component(NamedTuple):
    """One column of an action."""

    name: str  # empty if it is the only one
    factor: Factor
    place: int  # within the factor


def components_of(actions: ActionSpec) -> list[Component]:
    names = [f"[{index}]" * (actions.width > 1) for index in range(actions.width)]
    for part in actions.parts:
        count, key = math.prod(part.shape), part.name.removeprefix("action")
        names[part.columns] = [key + f"[{index}]" * (count > 1) for index in range(count)]
    places = [(factor, place) for factor in actions.factors for place in range(factor.width)]
    return [Component(name, *place) for name, place in zip(names, places, strict=True)]


def binned(actions: ActionSpec, choice: np.ndarray, bins: int) -> np.ndarray:
    """Returns a discrete component's index, and which of `bins` equal parts a continuous one falls into."""
    return np.concatenate([factor.binned(own, bins) for factor, own in actions.by_factor(choice)], 1)


def bin_counts(actions: ActionSpec, bins: int) -> list[int]:
    return [count for factor in actions.factors for count in factor.bin_counts(bins)]
