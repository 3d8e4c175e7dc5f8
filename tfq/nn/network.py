"""A Keras model whose weights live in one flat vector.

An optimizer step, a target update and the copy for acting then each handle a single tensor. They are stored by name.
"""

import copy
import math
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from tfq.nn.batch_renorm import updates_so_far
from tfq.nn.noisy_dense import WeightNoise
from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.gradients import split
from tfq.nn.runtime.internals import layers_of
from tfq.utils.errors import UsageError

Arrays = dict[str, Array]

_CHANGED = "The network's layers have changed since this run was saved, so it cannot go on"


def weight_names(model: keras.Model) -> dict[int, str]:
    """By each weight's `id`, its path through the layers, such as `pi_0/kernel`."""
    names: dict[int, str] = {}
    for path, weight in _paths(model):
        names.setdefault(id(weight), unnumbered_directions(path))
    return names


def unnumbered_directions(path: str) -> str:
    """`Bidirectional` names its two halves after a layer that Keras has numbered through the whole process."""
    return re.sub(r"(?<=/)((?:for|back)ward_(?:lstm|gru|simple_rnn|rnn))_\d+(?=/)", r"\1", path)


def _paths(layer: keras.Layer) -> Iterator[tuple[str, Any]]:
    children = sublayers(layer)
    theirs = {id(weight) for child in children for weight in child.weights}
    own = [weight for weight in layer.weights if id(weight) not in theirs]
    named = dict(zip(_numbered([*own, *children]), [*own, *children], strict=True))
    for name, each in named.items():
        if isinstance(each, keras.Layer):
            yield from ((f"{name}/{path}", weight) for path, weight in _paths(each))
        else:
            yield name, each


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    if isinstance(layer, keras.Model):
        return layer.layers
    within = layers_of(layer)[1:]
    deeper = {id(each) for child in within for each in layers_of(child)[1:]}
    return [each for each in within if id(each) not in deeper]


def _numbered(siblings: list[Any]) -> Iterator[str]:
    """Keras numbers what has no name through the whole process. Here the count starts anew among siblings."""
    seen, taken = Counter[str](), set[str]()
    for each in siblings:
        stem = re.sub(r"_\d+$", "", each.name)
        is_automatic = stem.replace("_", "") == re.sub(r"[\W_]", "", type(each).__name__.lower())
        name = base = stem if is_automatic else each.name
        while name in taken:
            seen[base] += 1
            name = f"{base}_{seen[base]}"
        taken.add(name)
        yield name


@contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Keras draws each initializer's seed from Python's `random`, which `tf.random.set_seed` leaves alone."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


class Network:
    """Runs a Keras model from dict to dict, with all its weights in one flat variable, `weights`."""

    def __init__(self, model: keras.Model, noisy_std: float = 0.0) -> None:
        """With `noisy_std`, the dense layers get learned noise, whose scales follow the model's weights."""
        self.model = model
        self._input_names = set(model.input)
        names = weight_names(model)
        # Checkpoints of format 1 depend on this order, and so does the rounding of a gradient's norm.
        layers = sorted(filter(lambda layer: layer.weights, model.layers), key=lambda layer: _name(layer, names))
        floats = (part for layer in layers for part in layer.weights if keras.backend.is_float_dtype(part.dtype))
        self.parts = list({id(part): part for part in floats}.values())
        self.noise = WeightNoise(layers if noisy_std else [], self.parts, noisy_std)
        initial = [*(part.numpy() for part in self.parts), *self.noise.initial_scales]
        self._shapes = [array.shape for array in initial]
        self.names = [names[id(part)] for part in self.parts]
        self.names += [f"{self.names[place]}_noise" for pair in self.noise.places for place in pair]
        self.weights = tf.Variable(np.concatenate(initial, axis=None), dtype=tf.float32)
        inside = {id(part) for part in self.parts}
        self._constants = {id(other): other.numpy() for other in model.variables if id(other) not in inside}
        self._lesson: tuple[Array, bool] | None = None
        self._moved: dict[int, Array] = {}

    @property
    def has_convolutions(self) -> bool:
        return any(len(part.shape) > 2 for part in self.parts)

    def clone(self) -> Self:
        """Returns the same model with a copy of the weights, as a target network."""
        twin = copy.copy(self)
        twin.weights = tf.Variable(self.weights)
        return twin

    def split(self, weights: Array, draws: Array | None = None) -> list[Array]:
        """One array for each of `parts`. From NumPy they are views, which follow later writes to the vector.

        `draws` are `noise.size` standard normal numbers. Without them, there is no noise.
        """
        arrays = self._pieces(weights)
        means, scales = arrays[: len(self.parts)], arrays[len(self.parts) :]
        return means if draws is None else self.noise.added(means, scales, draws)

    def _pieces(self, vector: Array) -> list[Array]:
        sizes = [math.prod(shape) for shape in self._shapes]
        pieces = np.split(vector, np.cumsum(sizes[:-1])) if isinstance(vector, np.ndarray) else split(vector, sizes)
        return [namespace(piece).reshape(piece, shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def named(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Views of a vector that is laid out as the weights are, such as an optimizer's moments."""
        if vector.shape != self.weights.shape:
            raise UsageError(f"{_CHANGED}: it had {vector.size:,} weights, and now has {self.weights.shape[0]:,}.")
        return dict(zip(self.names, self._pieces(vector), strict=True))

    def joined(self, named: Mapping[str, np.ndarray]) -> np.ndarray:
        """The reverse of `named`."""
        # Stored checkpoints may have those numbers.
        named = {unnumbered_directions(name): array for name, array in named.items()}
        now = dict(zip(self.names, self._shapes, strict=True))
        then = {name: array.shape for name, array in named.items()}
        for name in then | now:
            if then.get(name) != now.get(name):
                was, is_ = (list(shapes[name]) if name in shapes else "absent" for shapes in (then, now))
                raise UsageError(f"{_CHANGED}: the weight {name} was {was}, and is now {is_}.")
        return np.concatenate([named[name] for name in self.names], axis=None)

    def __call__(self, inputs: Arrays, draws: Array | None = None) -> Arrays:
        values, lesson, self._lesson = self.split(self.weights, draws), self._lesson, None
        return self._run_in_training(values, inputs, *lesson) if lesson else self.run(values, inputs)

    @contextmanager
    def training_mode(self, updates: Array, reaches_encoder: bool) -> Iterator[None]:
        """For the first call inside. The running statistics that it moves are stored at the end."""
        self._lesson = updates, reaches_encoder
        try:
            yield
        finally:
            self._lesson, moved, self._moved = None, self._moved, {}
        if moved:
            pieces = zip(
                [*map(id, self.parts), *[0] * len(self.noise.initial_scales)], self._pieces(self.weights), strict=True
            )
            self.weights.assign(tf.concat([tf.reshape(moved.get(key, piece), [-1]) for key, piece in pieces], 0))

    def _run_in_training(
        self, values: Sequence[Array], inputs: Arrays, updates: Array, reaches_encoder: bool
    ) -> Arrays:
        # Dropout's seeds follow the count of updates, so a resumed run repeats them.
        seeds = {
            id(each): self._constants[id(each)] + tf.cast(tf.stack([updates, 0]), each.dtype)
            for each in self.model.non_trainable_variables
            if each.name == "seed_generator_state"
        }
        token = updates_so_far.set(updates)
        try:
            outputs, fixed = self._call(values, inputs, seeds, training=reaches_encoder)
        finally:
            updates_so_far.reset(token)
        after = dict(zip(map(id, self.model.non_trainable_variables), fixed, strict=True))
        self._moved = {id(part): after[id(part)] for part in self.parts if id(part) in after}
        return outputs

    def taken_from(self, inputs: Arrays) -> Arrays:
        """Returns the inputs that its model has. Only a critic has those of `critic_inputs`."""
        return {name: rows for name, rows in inputs.items() if name in self._input_names}

    def run(self, values: Sequence[Array], inputs: Arrays) -> Arrays:
        return self._call(values, inputs, {})[0]

    def _call(self, values: Sequence[Array], inputs: Arrays, seeds: dict[int, Array], **mode: bool) -> Any:
        by_id = (
            self._constants
            | seeds
            | {
                id(part): value if part.trainable else tf.stop_gradient(value)
                for part, value in zip(self.parts, values, strict=True)
            }
        )
        trainable = [by_id[id(variable)] for variable in self.model.trainable_variables]
        fixed = [by_id[id(variable)] for variable in self.model.non_trainable_variables]
        return self.model.stateless_call(trainable, fixed, self.taken_from(inputs), **mode)


def _name(layer: keras.Layer, names: Mapping[int, str]) -> str:
    return names[id(layer.weights[0])].partition("/")[0]
