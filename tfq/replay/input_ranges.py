"""The range that training has seen of each input, and a sample of them, for a server to hold its requests against."""

import math

import numpy as np

from tfq.replay.input_sample import InputSample
from tfq.spaces.observation_columns import columns_of
from tfq.spaces.observations import MASK, Observation, ObservationSpec
from tfq.spaces.rollout import Rollout

# Beyond this lie images, whose range says little and would cost much.
MOST_NUMBERS = 1024
# A look at a few rows costs as much as one at this many.
_ROWS_AT_ONCE = 256


class InputRanges:
    def __init__(self, spec: ObservationSpec) -> None:
        self._shapes = {
            leaf.name: leaf.frame_shape
            for leaf in spec.leaves
            if leaf.name != MASK and not (leaf.categories or leaf.items) and math.prod(leaf.frame_shape) <= MOST_NUMBERS
        }
        self._names = [*self._shapes, *(leaf.name for leaf in spec.leaves if leaf.categories)]
        self._sample = InputSample([each for each in columns_of(spec) if each.leaf.name in self._names])
        self._ends: dict[str, list[np.ndarray]] | None = {}
        self._waiting: list[tuple[Observation, np.ndarray]] = []
        self._rows_waiting = 0

    def observe(self, rollout: Rollout) -> None:
        self._waiting.append(({name: rollout.observation[name][:-1] for name in self._names}, rollout.real))
        self._rows_waiting += rollout.real.size
        if self._rows_waiting >= _ROWS_AT_ONCE:
            self._catch_up()

    def _catch_up(self) -> None:
        waiting, self._waiting, self._rows_waiting = self._waiting, [], 0
        if waiting:
            real = np.concatenate([real for _, real in waiting])
            batch = {name: np.concatenate([rows[name] for rows, _ in waiting])[real] for name in self._names}
            self.add(batch, is_played=True)

    def add(self, batch: Observation, is_played: bool = False) -> None:
        self._sample.add(batch, favours_later=is_played)
        for name, shape in self._shapes.items():
            if self._ends is not None and len(rows := batch[name].reshape(-1, math.prod(shape))):
                low, high = rows.min(0), rows.max(0)
                before = self._ends.get(name)
                self._ends[name] = [np.minimum(before[0], low), np.maximum(before[1], high)] if before else [low, high]

    @property
    def sample(self) -> InputSample:
        """It has a state of its own, since a run inherits only the ranges from the one that it starts from."""
        self._catch_up()
        return self._sample

    def state(self) -> dict[str, list[np.ndarray]] | None:
        self._catch_up()
        return None if self._ends is None else dict(self._ends)

    def restore(self, state: dict[str, list[np.ndarray]] | None) -> None:
        """A run that began without them has seen more than it can tell, so it stays without."""
        self._ends = None if state is None else {name: list(ends) for name, ends in state.items()}
