"""Changing the layers that read a network's inputs, so that it answers as before to inputs in other units or order."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfq.nn.attention import Beside
from tfq.nn.batch_renorm import BatchRenorm, in_other_units
from tfq.nn.encoders import SpareRow, Symbol, WithoutSpareRow
from tfq.nn.feature import Feature
from tfq.nn.layers import Embedding, Picked
from tfq.nn.network import weight_names
from tfq.nn.preprocessing import Features
from tfq.nn.recurrent import RecurrentCore
from tfq.nn.runtime.backend import keras
from tfq.training.warm_start.refit_statistics import Line

CHOICE = "the choice"
"""Stands for a critic's input of that name. No leaf's name has a space."""

Weights = dict[str, np.ndarray]


class _Reader(NamedTuple):
    layer: keras.Layer
    columns: np.ndarray  # for each column of its input, the name of the leaf that it comes from, or ""


class FirstLayers:
    """`hidden` names the leaves that reach a layer which cannot be adjusted, such as a convolution or a user's own."""

    def __init__(self, model: keras.Model, features: Features, of_critics: Mapping[str, Feature] | None = None) -> None:
        self._names = weight_names(model)
        self._readers: list[_Reader] = []
        self.hidden: set[str] = set()
        inputs = dict(_columns_of_inputs(model, features, of_critics or {}))
        self._columns = {id(model.input[name]): columns for name, columns in inputs.items()}
        for operation in model.operations:
            if not isinstance(operation, keras.layers.InputLayer):
                self._follow(operation)
        # A model within the model shows only inputs of its own, so what it reads is never found.
        self.hidden |= _leaves(inputs.values()) - _leaves(reader.columns for reader in self._readers)

    def _follow(self, operation: keras.Operation) -> None:
        given = [each for each in keras.tree.flatten(operation.input) if isinstance(each, keras.KerasTensor)]
        if isinstance(operation, Picked | SpareRow | WithoutSpareRow | RecurrentCore):
            given = given[:1]
        if not (known := [self._columns[id(each)] for each in given if id(each) in self._columns]):
            return
        if isinstance(operation, keras.layers.Flatten | Picked | SpareRow | WithoutSpareRow):
            self._columns[id(operation.output)] = known[0]
        elif isinstance(operation, Embedding):
            self._columns[id(operation.output)] = known[0].repeat(operation.table.shape[1])
        elif isinstance(operation, Beside) or (isinstance(operation, keras.layers.Concatenate) and _is_flat(given)):
            self._columns[id(operation.output)] = np.concatenate([self._columns_of(each) for each in given])
        elif _is_adjustable(operation) and len(known[0]) == given[0].shape[-1]:
            self._readers.append(_Reader(operation, known[0]))
            if isinstance(operation, BatchRenorm):
                # It takes up new units, but hands its columns on in their order.
                self._columns[id(operation.output)] = known[0]
        else:
            self.hidden |= _leaves(known)

    def _columns_of(self, symbol: Symbol) -> np.ndarray:
        return self._columns.get(id(symbol), np.full(symbol.shape[-1], "", object))

    def reorder(self, weights: Weights, old_order: Sequence[str]) -> None:
        """Reorders weights that took the leaves in `old_order`."""
        rank = {name: index for index, name in enumerate(old_order)}
        for layer, columns in self._readers:
            places = np.flatnonzero([name in rank for name in columns])
            as_it_was = places[np.argsort([rank[name] for name in columns[places]], kind="stable")]
            for name in self._by_column(layer, weights):
                weights[name][as_it_was] = weights[name][places]

    def by_input(self, weights: Weights) -> Iterator[tuple[str, int]]:
        """Yields the weights that have a row for each encoded number of the observation, with the first such row."""
        for layer, columns in self._readers:
            if len(places := np.flatnonzero((columns != "") & (columns != CHOICE))):
                yield from ((name, int(places[0])) for name in self._by_column(layer, weights))

    def rescale(self, weights: Weights, lines: Mapping[str, Line]) -> None:
        for layer, columns in self._first_readers():
            slope, intercept = np.ones(len(columns)), np.zeros(len(columns))
            for name in lines.keys() & set(columns):
                slope[columns == name], intercept[columns == name] = map(np.ravel, lines[name])
            if isinstance(layer, BatchRenorm):
                in_other_units([weights[name] for name in self._by_column(layer, weights)], slope, intercept)
                continue
            owner = layer.cell if isinstance(layer, RecurrentCore) else layer
            kernel, bias = weights[self._names[id(owner.kernel)]], weights[self._names[id(owner.bias)]]
            # A GRU has a second row of biases, for its state.
            np.atleast_2d(bias)[0] += intercept @ kernel
            kernel *= slope[:, None]

    def _first_readers(self) -> list[_Reader]:
        renormalised = {id(layer.output) for layer, _ in self._readers if isinstance(layer, BatchRenorm)}
        return [each for each in self._readers if id(keras.tree.flatten(each.layer.input)[0]) not in renormalised]

    def _by_column(self, layer: keras.Layer, weights: Weights) -> list[str]:
        """The names of its weights that have a row for each column of its input."""
        if isinstance(layer, BatchRenorm):
            return [self._names[id(each)] for each in (layer.mean, layer.variance, layer.scale, layer.offset)]
        kernel = self._names[id((layer.cell if isinstance(layer, RecurrentCore) else layer).kernel)]
        return [name for name in (kernel, f"{kernel}_noise") if name in weights]


def _columns_of_inputs(
    model: keras.Model, features: Features, of_critics: Mapping[str, Feature]
) -> Iterator[tuple[str, np.ndarray]]:
    outside_lists = {**features.by_input, **of_critics}
    by_input = {name: [feature] for name, feature in outside_lists.items() if not feature.is_image}
    for name, parts in (by_input | {name: each.parts for name, each in features.by_list.items()}).items():
        if name in model.input:
            yield name, np.array([source for part in parts for source in _sources(part)], object)
    if "choice" in model.input and (width := model.input["choice"].shape[-1]):
        yield "choice", np.full(width, CHOICE, object)


def _sources(feature: Feature) -> list[str]:
    """The flags and cycles that follow a table's numbers are in no unit, so they go under a name of their own."""
    name, width = feature.leaf.name, math.prod(feature.shape)
    own = math.prod(feature.leaf.shape) if feature.leaf.may_lack or feature.leaf.span else width
    return [name] * own + [f"beside {name}"] * (width - own)


def _leaves(columns: Iterable[np.ndarray]) -> set[str]:
    return {name for each in columns for name in each} - {""}


def _is_flat(symbols: list[Symbol]) -> bool:
    return all(len(each.shape) == 2 for each in symbols)


def _is_adjustable(layer: keras.Operation) -> bool:
    return isinstance(layer, BatchRenorm | RecurrentCore) or (isinstance(layer, keras.layers.Dense) and layer.use_bias)
