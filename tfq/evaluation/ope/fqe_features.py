"""Features of a log's observations and actions, for a Q function that is linear in them."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.spaces.discrete import DiscreteFactor
from tfq.spaces.leaves import Leaf
from tfq.spaces.sequences import MASK, ItemList

MOST_PLAIN_INPUTS = 24
# A larger array, such as an image, is seen at every few numbers.
_MOST_NUMBERS = 4096
_MOST_OPTIONS = 400
_MOST_ITEMS_AT_ONCE = 65_536
_LARGEST_DEVIATION = 5
_TIE = 1e-5

Features = Callable[[np.ndarray], np.ndarray]
"""Maps `[..., width]` numbers to `[..., features]`."""

ActionFeatures = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps a log's rows and their `[rows, draws, width]` choices to `[rows, draws, features]`."""


class ArrayFeatures:
    """One array of the observation, standardised, or as the rows of a table of embeddings."""

    def __init__(
        self, leaf: Leaf, values: np.ndarray, sample: np.ndarray, units: int, random: np.random.Generator
    ) -> None:
        self._values = values.reshape(len(values), -1)[:, :: math.ceil(math.prod(leaf.shape) / _MOST_NUMBERS)]
        if leaf.may_lack:
            self._values = _filled_and_flagged(self._values)
        self.count = self._values.shape[1]
        self._is_discrete = leaf.kind == "discrete" and self.count == len(leaf.sizes)
        self.width = sum(leaf.sizes) if self._is_discrete else self.count
        if self._is_discrete:
            self._shift = np.cumsum((0, *leaf.sizes[:-1])) - leaf.starts
        else:
            seen = self._values[sample].astype(float)
            self._shift = -seen.mean(0)
            self._scale = 1 / np.where(seen.std(0) > 0, seen.std(0), np.inf)
        self._weights = random.standard_normal((self.width, units), np.float32)

    def plain(self, rows: np.ndarray) -> np.ndarray:
        shifted = self._values[rows] + self._shift
        if self._is_discrete:
            return (shifted[..., None] == np.arange(self.width)).any(1).astype(np.float32)
        return (shifted * self._scale).clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION).astype(np.float32)

    def projected(self, rows: np.ndarray) -> np.ndarray:
        if self._is_discrete:
            return np.sum([self._weights[codes] for codes in (self._values[rows] + self._shift).T], 0)
        return self.plain(rows) @ self._weights


def _filled_and_flagged(values: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(values)
    return np.hstack([np.where(is_missing, 0 if is_missing.all() else np.nanmean(values), values), is_missing])


def mixtures(arrays: list[ArrayFeatures], rows: np.ndarray) -> np.ndarray:
    """Returns random sums of all their numbers, each with a deviation near 1."""
    scale = np.float32(sum(each.count for each in arrays) ** -0.5)
    return np.asarray(sum(each.projected(rows) for each in arrays) * scale)


class ItemFeatures:
    """The items of one list. Like a policy, these features see neither the items' order nor the padding."""

    def __init__(self, log: Dataset, items: ItemList, sample: np.ndarray, random: np.random.Generator) -> None:
        spec = log.spec.observations
        self._length = items.length
        present = items.present(log.observation, np.arange(items.length))
        self._groups = [present]
        if items.is_chosen_from and items.count and spec.mask_source:
            self._groups.append(present & (log.observation[MASK] > 0))
        rows, places = np.nonzero(present[sample])
        # Even a list that is always empty needs something to be standardised by.
        seen = (
            (sample[rows] * items.length + places)[:: 1 + len(rows) // len(sample)] if len(rows) else np.zeros(1, int)
        )
        self._arrays = [
            ArrayFeatures(
                leaf.item, log.observation[leaf.name].reshape(-1, *leaf.item.shape), seen, MOST_PLAIN_INPUTS, random
            )
            for leaf in spec.members[items]
        ]

    def at(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Returns `[rows, places, features]` for the items at those places of each row's list."""
        items = rows[:, None] * self._length + places
        if sum(each.width for each in self._arrays) <= MOST_PLAIN_INPUTS:
            features = np.hstack([each.plain(items.ravel()) for each in self._arrays])
        else:
            features = mixtures(self._arrays, items.ravel())
        return features.reshape(*items.shape, -1)

    def extremes(self, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Flags those of some items' `features` that are the highest among the legal items, and then the lowest."""
        width = features.shape[-1]
        highest, lowest = np.split(self.pooled[rows, None, -2 * width :], 2, -1)
        return np.concatenate([features >= highest - _TIE, features <= lowest + _TIE], -1, dtype=np.float32)

    @cached_property
    def pooled(self) -> np.ndarray:
        """Each feature's mean, maximum and minimum over the items of each row, and over its legal ones."""
        count = len(self._groups[0])
        pieces = np.array_split(np.arange(count), math.ceil(count * self._length / _MOST_ITEMS_AT_ONCE))
        return np.concatenate([self._pooled(rows) for rows in pieces])

    def _pooled(self, rows: np.ndarray) -> np.ndarray:
        features, pools = self.at(rows, np.arange(self._length)), []
        for group in self._groups:
            is_member = group[rows, :, None]
            count = is_member.sum(1, dtype=np.float32)
            pools += [
                features.sum(1, where=is_member) / np.maximum(count, 1),
                np.where(count, features.max(1, where=is_member, initial=-np.inf), 0),
                np.where(count, features.min(1, where=is_member, initial=np.inf), 0),
            ]
        return np.hstack(pools)


def observation_features(
    log: Dataset, lists: dict[ItemList, ItemFeatures], sample: np.ndarray, units: int, random: np.random.Generator
) -> list[ArrayFeatures]:
    """Returns one for each array outside a list, and one for each list."""
    spec = log.spec.observations
    arrays = [(leaf, log.observation[leaf.name]) for leaf in spec.leaves if leaf.name not in spec.along]
    for items, features in lists.items():
        pooled = features.pooled
        arrays.append((Leaf(items.name, items.path, "box", pooled.shape[1:], "float32"), pooled))
    return [ArrayFeatures(leaf, values, sample, units, random) for leaf, values in arrays]


def action_features(
    log: Dataset, lists: dict[ItemList, ItemFeatures], rows: np.ndarray, budget: int, random: np.random.Generator
) -> ActionFeatures:
    """Fits them to the logged choices of `rows`. `budget` is about the number of parameters that Q may have."""
    if chosen := log.spec.observations.chosen:
        # An index means nothing by itself, so the item stands for it.
        items = lists[chosen]
        waves = _waves(items.at(rows, log.choice[rows])[:, 0], budget // 4, random)

        def of_items(rows: np.ndarray, choices: np.ndarray) -> np.ndarray:
            features = items.at(rows, choices[..., 0])
            # What an item is worth often depends on the others, as with the shortest job or the earliest deadline.
            return np.concatenate([features, items.extremes(rows, features), waves(features)], -1)

        return of_items
    actions = log.spec.actions
    by_factor = [
        _indicators(factor, logged) if isinstance(factor, DiscreteFactor) else _waves(logged, budget, random)
        for factor, logged in actions.by_factor(log.choice[rows])
    ]
    return lambda _, choices: np.concatenate(
        [features(choices[..., at]) for features, at in zip(by_factor, actions.columns, strict=True)], -1
    )


def _indicators(factor: DiscreteFactor, logged: np.ndarray) -> Features:
    """Returns one feature for each of the commonest options."""
    counts = np.bincount((logged.astype(int) + factor.offsets).ravel())
    common = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_OPTIONS)])
    component = factor.offsets.searchsorted(common, "right") - 1
    return lambda choice: (choice[..., component] == common - factor.offsets[component]).astype(np.float32)


def _waves(logged: np.ndarray, budget: int, random: np.random.Generator) -> Features:
    """Returns random Fourier features (Rahimi and Recht 2007), on the scale of the logged numbers."""
    width = logged.shape[1]
    mean = logged.mean(0)
    spread = np.maximum(logged.std(0), 0.1)
    count = max(min(6 * width, int(budget**0.5)), 4)
    waves = random.standard_normal((width, count)) * np.linspace(0.3, 1.5, count) / width**0.5
    phases = np.arange(count) * np.pi / 2 + np.pi / 4
    return lambda numbers: np.cos((numbers - mean) / spread @ waves + phases).astype(np.float32)
