"""A sample of the inputs that training has seen, from which an export tells how they were distributed."""

import math
from typing import TypedDict

import numpy as np

from tfq.spaces.observation_columns import Column
from tfq.spaces.observations import Observation

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 2000, 500, 2**19
# Its multiples spread evenly between 0 and 1, and fall in step with no episode's length.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class SampleState(TypedDict):
    seen: int
    columns: list[str]
    keys: np.ndarray  # [rows]
    values: np.ndarray  # [rows, columns]


class InputSample:
    """Priority sampling (Duffield et al. 2007): each row gets a key from its number, and the lowest keys stay.

    So the sample does not depend on the batches in which the rows come, and a resumed run has the same.
    """

    def __init__(self, columns: list[Column]) -> None:
        self._columns = columns
        self._room = int(np.clip(_MOST_VALUES // max(len(columns), 1), _FEWEST_ROWS, _MOST_ROWS))
        self._seen = 0
        self._keys, self._values = [np.zeros(0)], [np.zeros((0, len(columns)))]
        self._held, self._highest_key = 0, math.inf

    def add(self, batch: Observation, favours_later: bool) -> None:
        """A log's rows all count alike. In play, the later ones are more like those that the export will meet."""
        if not self._columns:
            return
        numbers = self._seen + 1.0 + np.arange(len(batch[self._columns[0].leaf.name]))
        self._seen += len(numbers)
        keys = numbers * _GOLDEN_RATIO % 1 / (numbers**2 if favours_later else 1)
        if len(taken := np.flatnonzero(keys < self._highest_key)):
            rows = {name: values[taken] for name, values in batch.items()}
            self._keys.append(keys[taken])
            self._values.append(np.column_stack([column.values(rows) for column in self._columns]))
            self._held += len(taken)
        if self._held > 2 * self._room:
            self._thin_out()

    def _thin_out(self) -> None:
        keys = np.concatenate(self._keys)
        kept = keys.argsort(kind="stable")[: self._room]
        self._keys, self._values, self._held = [keys[kept]], [np.concatenate(self._values)[kept]], len(kept)
        if len(kept) == self._room:
            self._highest_key = keys[kept[-1]]

    def state(self) -> SampleState:
        self._thin_out()
        names = [column.name for column in self._columns]
        return {"seen": self._seen, "columns": names, "keys": self._keys[0], "values": self._values[0]}

    def restore(self, state: SampleState | None) -> None:
        """A run that began without a sample takes one from here on."""
        if state:
            self._seen, self._keys, self._values = state["seen"], [state["keys"]], [state["values"]]
            self._highest_key = math.inf
            self._thin_out()
