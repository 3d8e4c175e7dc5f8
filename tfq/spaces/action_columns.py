"""The columns of an action, one by one, for counting and showing them."""

import math
from typing import NamedTuple

import numpy as np

from tfq.spaces.actions import ActionSpec, DiscreteActions, sides_of
from tfq.spaces.box import BoxActions


class Component(NamedTuple):
    """One column of an action."""

    name: str  # empty if it is the only one
    side: DiscreteActions | BoxActions
    place: int  # within the side


def components_of(actions: ActionSpec) -> list[Component]:
    names = [f"[{index}]" * (actions.width > 1) for index in range(actions.width)]
    for part in actions.parts:
        count, key = math.prod(part.shape), part.name.removeprefix("action")
        names[part.columns] = [key + f"[{index}]" * (count > 1) for index in range(count)]
    places = [(side, place) for side, _ in sides_of(actions) for place in range(side.width)]
    return [Component(name, *place) for name, place in zip(names, places, strict=True)]


def binned(actions: ActionSpec, choice: np.ndarray, bins: int) -> np.ndarray:
    """For counting: a discrete component's index, and which of `bins` equal parts a continuous one falls into."""
    sides = [
        choice[:, at] if isinstance(side, DiscreteActions) else ((choice[:, at] + 1) * bins / 2).clip(0, bins - 1)
        for side, at in sides_of(actions)
    ]
    return np.concatenate(sides, 1).astype(int)


def bin_counts(actions: ActionSpec, bins: int) -> list[int]:
    return [side.sizes[at] if isinstance(side, DiscreteActions) else bins for _, side, at in components_of(actions)]
