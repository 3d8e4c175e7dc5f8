"""Fitting the weights of an earlier run to a later table, which may have new categories, gaps, dates and actions.

A new value starts as the mean of the known ones, and anything else that is new has no effect at first.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfq.nn.encoders import embedding_of
from tfq.nn.network import Network, weight_names
from tfq.nn.preprocessing import Features
from tfq.nn.runtime.backend import keras
from tfq.spaces.actions import ActionSpec
from tfq.spaces.categories import OTHER
from tfq.spaces.leaves import Leaf
from tfq.training.warm_start.first_layers import FirstLayers, Weights

_Mixture = Mapping[Hashable, float]


class _Axis(NamedTuple):
    """What each row of some weights stood for, and what it is to. A new row is a mixture of old ones, or zero."""

    old: Sequence[Hashable]
    new: Sequence[Hashable]
    mixtures: Mapping[Hashable, _Mixture]

    def applied(self, weights: np.ndarray, start: int = 0) -> np.ndarray:
        """The axis begins at the row `start`."""
        before, own, after = np.split(weights, [start, start + len(self.old)])
        if len(own) != len(self.old):
            # Its layers are others, which loading them will show.
            return weights
        rows = dict(zip(self.old, own, strict=True))
        grown = np.zeros((len(self.new), *weights.shape[1:]), weights.dtype)
        for place, label in enumerate(self.new):
            mixture = {label: 1.0} if label in rows else self.mixtures.get(label, {})
            grown[place] = sum(share * rows[source] for source, share in mixture.items())
        return np.concatenate([before, grown, after])


class Growth:
    """Maps the stored weights of any of `networks`, by name, from the old features and actions to the new ones."""

    def __init__(
        self, networks: Iterable[Network], features: tuple[Features, Features], actions: tuple[ActionSpec, ActionSpec]
    ) -> None:
        self._networks = {frozenset(network.names): network for network in networks}
        old, self._features = features
        labels = ([label for each in side.by_input.values() for label in each.labels] for side in features)
        self._inputs = _Axis(next(labels), next(labels), dict(_mean_categories(old, self._features)))
        self._embeddings = {
            f"{embedding_of(name)}/table": _Axis(was.leaf.categories, now.leaf.categories, {})
            for (name, now), was in zip(self._features.by_input.items(), old.by_input.values(), strict=True)
            if now.leaf.embedding
        }
        self._options = _options(*actions)

    def __call__(self, stored: Weights) -> Weights:
        if not (network := self._networks.get(frozenset(stored))):
            return stored
        grown = dict(stored)
        for name, start in FirstLayers(network.model, self._features).by_input(stored):
            grown[name] = self._inputs.applied(grown[name], start)
        for name in self._embeddings.keys() & grown.keys():
            grown[name] = self._embeddings[name].applied(grown[name])
        if self._options.old != self._options.new:
            for name, start in _by_option(network.model, len(self._options.new)):
                grown[name] = self._options.applied(grown[name].T, start).T
        return grown


def _columns(features: Features) -> Iterator[Leaf]:
    return (column for each in features.by_input.values() for column in each.columns)


def _mean_categories(old: Features, new: Features) -> Iterator[tuple[Hashable, _Mixture]]:
    """A policy that took unknown values goes on to act on a new one as it did."""
    for was, now in zip(_columns(old), _columns(new), strict=True):
        if was.categories and not was.embedding:
            values = [each for each in was.categories if each != OTHER]
            shares = was.shares or [1 / len(values)] * len(values)
            for frame in range(was.frames):
                mean: _Mixture = {(was.key, frame, each): share for each, share in zip(values, shares, strict=False)}
                yield from (((now.key, frame, each), mean) for each in now.categories)


def _options(old: ActionSpec, new: ActionSpec) -> _Axis:
    was, now = (
        [(name, value) for name, categories in actions.categories_by_output.items() for value in categories]
        for actions in (old, new)
    )
    means: dict[str, _Mixture] = {
        name: {(name, value): 1 / len(each) for value in each} for name, each in old.categories_by_output.items()
    }
    return _Axis(was, now, {label: means[label[0]] for label in now})


def _by_option(model: keras.Model, options: int) -> Iterator[tuple[str, int]]:
    """Yields the weights of the last layers that rate each option, and 1 where a state's value stands before those."""
    names, feeding = weight_names(model), set[int]()
    for layer in reversed(model.operations):
        if isinstance(layer, keras.layers.InputLayer):
            continue
        is_inner = any(id(each) in feeding for each in keras.tree.flatten(layer.output))
        is_dense = isinstance(layer, keras.layers.Dense)
        if is_inner or is_dense:
            feeding.update(map(id, keras.tree.flatten(layer.input)))
        if is_dense and not is_inner and layer.name not in ("mean", "value") and layer.units - options in (0, 1):
            yield from ((names[id(each)], layer.units - options) for each in layer.weights)
