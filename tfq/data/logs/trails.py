"""From what agents see and do, in the order of play, to the rows of a table. Each stay of an agent is an episode."""

import itertools
from collections.abc import Iterator

import numpy as np

from tfq.core.observations import Observation, ObservationSpec
from tfq.data.logs.writing import Row


class Trails:
    def __init__(self, spec: ObservationSpec) -> None:
        self._stacked, self._episodes = [leaf.name for leaf in spec.stacked], itertools.count()
        self._open: dict[int, Row] = {}

    def decide(self, seat: int, action: np.ndarray, probability: float) -> None:
        self._open[seat] = self._open[seat]._replace(action=action, probability=probability)

    def arrive(
        self, seat: int, observation: Observation, reward: float, terminated: bool, truncated: bool, is_capped: bool
    ) -> Iterator[Row]:
        frame = observation | {name: observation[name][-1] for name in self._stacked}
        if (last := self._open.pop(seat, None)) is None:
            self._open[seat] = Row(next(self._episodes), 0, frame)
            return
        yield last._replace(reward=reward, terminated=terminated, truncated=truncated or (is_capped and not terminated))
        self._open[seat] = Row(last.episode, last.step + 1, frame)
        if terminated or truncated:
            yield self._open.pop(seat)

    def break_off(self) -> Iterator[Row]:
        """A decision whose step was never taken is left out."""
        yield from (Row(*row[:3]) for row in self._open.values() if row.step)
        self._open.clear()
