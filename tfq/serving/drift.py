"""How far each input of one version's recent traffic has drifted from training."""

import math
from collections.abc import Iterator

import numpy as np

from tfq.policies.input_distributions import FEWEST_ROWS, InputDistribution, counts_between
from tfq.policies.metadata import Description
from tfq.serving.tensors import Tensors
from tfq.spaces.observation_columns import Column, columns_of

# A decision's weight falls by the factor e over this many later ones.
_MEMORY = 2000
# An empty bin would make the index infinite.
_SMALLEST_SHARE = 0.001
# Counting costs the same for one row as for hundreds.
_MOST_WAITING_ROWS = 256


def population_stability_index(shares: np.ndarray, expected: np.ndarray) -> float:
    """Returns sum((p - q) ln(p / q)), which is the Kullback-Leibler divergence taken both ways."""
    shares, expected = np.maximum(shares, _SMALLEST_SHARE), np.maximum(expected, _SMALLEST_SHARE)
    return float((shares - expected) @ np.log(shares / expected))


class DriftMeter:
    """Only one thread at a time may use it."""

    def __init__(self, description: Description) -> None:
        told = description.distributions
        self._trained = {
            each: told[each.name] for each in columns_of(description.spec.observations) if each.name in told
        }
        self._counts = {column: np.zeros(len(each["shares"])) for column, each in self._trained.items()}
        self._waiting: dict[str, list[np.ndarray]] = {column.leaf.name: [] for column in self._trained}
        self._rows_waiting = self._rows_counted = 0

    def add(self, inputs: Tensors, rows: int) -> None:
        for name, arrays in self._waiting.items():
            arrays.append(inputs[name])
        self._rows_waiting += rows
        if self._rows_waiting >= _MOST_WAITING_ROWS:
            self._count()

    def _count(self) -> None:
        if not self._rows_waiting:
            return
        inputs = {name: np.concatenate(arrays) for name, arrays in self._waiting.items()}
        fading = math.exp(-self._rows_waiting / _MEMORY)
        self._rows_counted += self._rows_waiting
        self._waiting, self._rows_waiting = {name: [] for name in inputs}, 0
        for column, trained in self._trained.items():
            self._counts[column] = fading * self._counts[column] + _counts_of(column, trained, inputs)

    def indices(self) -> Iterator[tuple[str, float]]:
        """Yields each input by its name in the export, once there are enough decisions to tell."""
        self._count()
        for column, counts in self._counts.items() if self._rows_counted >= FEWEST_ROWS else ():
            index = population_stability_index(counts / counts.sum(), np.array(self._trained[column]["shares"]))
            yield column.leaf.name + column.name.removeprefix(column.leaf.key), index


def _counts_of(column: Column, trained: InputDistribution, inputs: Tensors) -> np.ndarray:
    if "cuts" in trained:
        return counts_between(column, trained["cuts"], column.values(inputs))
    places = {code: place for place, code in enumerate(trained["commonest"])}
    given = inputs[column.leaf.name]
    codes = map(column.leaf.categories.find, given.reshape(len(given), -1)[:, -1].tolist())
    return np.bincount([places.get(code, len(places)) for code in codes], minlength=len(places) + 1)
