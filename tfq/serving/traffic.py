"""Counting one version's actions, and its inputs that lie outside the range seen in training."""

import math
from collections.abc import Iterator

import numpy as np

from tfq.policies.metadata import Description
from tfq.serving.drift import DriftMeter
from tfq.serving.tensors import Tensors
from tfq.spaces.action_columns import bin_counts, binned, components_of
from tfq.spaces.box import BoxFactor
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.factor import Factor

# Each label's value is a series for Prometheus to keep.
MOST_ACTIONS, MOST_NAMED_ELEMENTS = 256, 64
_PARTS = 5
# Counting costs the same for one row as for hundreds.
_MOST_WAITING_NUMBERS = 4096


class TrafficCounter:
    """The decisions of one version. Only one thread at a time may use it."""

    def __init__(self, description: Description) -> None:
        self._spec = spec = description.spec
        self.decisions, self._waiting, self._numbers = 0, list[Tensors](), 0
        self._ranges = {
            name: (np.array(ends["low"]), np.array(ends["high"])) for name, ends in description.ranges.items()
        }
        self._outside = {name: np.zeros(len(low), int) for name, (low, _) in self._ranges.items()}
        self._rows_outside = dict.fromkeys(self._ranges, 0)
        self._offsets, self._components = np.cumsum((0, *bin_counts(spec.actions, _PARTS))), components_of(spec.actions)
        self.drift = DriftMeter(description)
        self._taken = np.zeros(self._offsets[-1], int)

    def add(self, inputs: Tensors, action: np.ndarray) -> None:
        self.decisions += len(action)
        self.drift.add(inputs, len(action))
        self._waiting.append({"": action} | {name: inputs[name] for name in self._ranges})
        self._numbers += sum(each.size for each in self._waiting[-1].values())
        if self._numbers > _MOST_WAITING_NUMBERS:
            self._count()

    def _count(self) -> None:
        waiting, self._waiting, self._numbers = self._waiting, [], 0
        if not waiting:
            return
        action, actions = np.concatenate([each[""] for each in waiting]), self._spec.actions
        choice = actions.to_choice(actions.categories.codes(action, "action") if actions.categories else action)
        choice = np.minimum(binned(actions, choice, _PARTS), np.diff(self._offsets) - 1)
        np.add.at(self._taken, (choice + self._offsets[:-1]).ravel(), 1)
        for name, (low, high) in self._ranges.items():
            newest = np.concatenate([each[name] for each in waiting]).reshape(len(action), -1, len(low))[:, -1]
            is_outside = (newest < low) | (newest > high)
            self._outside[name] += is_outside.sum(0)
            self._rows_outside[name] += int(is_outside.any(1).sum())

    def actions(self) -> Iterator[tuple[str, int]]:
        self._count()
        taken = self._taken.tolist()
        for place, count in enumerate(taken[:MOST_ACTIONS]):
            component = int(self._offsets.searchsorted(place, "right")) - 1
            index = place - int(self._offsets[component])
            name, factor, within = self._components[component]
            yield f"{name} ".lstrip(". ") + self._action_name(factor, within, index), count
        if len(taken) > MOST_ACTIONS:
            yield "(others)", sum(taken[MOST_ACTIONS:])

    def _action_name(self, actions: Factor, component: int, index: int) -> str:
        if isinstance(actions, DiscreteFactor):
            is_open = bool(self._spec.observations.chosen) and index == actions.sizes[0] - 1
            return (
                str(actions.categories[index] if actions.categories else actions.starts[component] + index)
                + " or later" * is_open
            )
        assert isinstance(actions, BoxFactor)
        centre, half_range, _, _, anchor = (each[component] for each in actions.scaling)
        low, high = (anchor + centre + half_range * (2 * each / _PARTS - 1) for each in (index, index + 1))
        # The outer parts take in what a missing bound lets through.
        low = -math.inf if index == 0 and actions.low[component] is None else low
        high = math.inf if index == _PARTS - 1 and actions.high[component] is None else high
        return f"part {index + 1}: {low:.6g} to {high:.6g}"

    def outside(self) -> Iterator[tuple[str, int]]:
        self._count()
        for name, counts in self._outside.items():
            if 1 < len(counts) <= MOST_NAMED_ELEMENTS:
                yield from ((f"{name}[{index}]", count) for index, count in enumerate(counts.tolist()))
            else:
                yield name, self._rows_outside[name]
