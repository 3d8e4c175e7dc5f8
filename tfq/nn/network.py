"""A Keras model whose weights live in one flat vector.

An optimizer step, a target update, the copy for acting and a checkpoint then each handle a single tensor.
"""

import copy
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from tfq.nn.arrays import Array, namespace
from tfq.nn.backend import keras, tf
from tfq.nn.gradients import split
from tfq.nn.noisy import WeightNoise

Arrays = dict[str, Array]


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
    def __init__(self, model: keras.Model, noisy_std: float = 0.0) -> None:
        """With `noisy_std`, the dense layers get learned noise, whose scales follow the model's weights."""
        self.model = model
        # Checkpoints depend on this order, so it follows our layer names and not Keras's walk of the graph.
        layers = sorted(model.layers, key=lambda layer: layer.name)
        self.parts = [part for layer in layers for part in layer.weights if keras.backend.is_float_dtype(part.dtype)]
        self.noise = WeightNoise(layers if noisy_std else [], self.parts, noisy_std)
        initial = [*(part.numpy() for part in self.parts), *self.noise.initial_scales]
        self._shapes = [array.shape for array in initial]
        self.weights = tf.Variable(np.concatenate(initial, axis=None), dtype=tf.float32)
        inside = {id(part) for part in self.parts}
        self._constants = {id(other): other.numpy() for other in model.variables if id(other) not in inside}

    @property
    def has_convolutions(self) -> bool:
        return any(len(part.shape) > 2 for part in self.parts)

    def clone(self) -> Self:
        """The same model with a vector of its own, as a target network."""
        twin = copy.copy(self)
        twin.weights = tf.Variable(self.weights)
        return twin

    def split(self, weights: Array, draws: Array | None = None) -> list[Array]:
        """One array for each of `parts`. From NumPy they are views, which follow later writes to the vector.

        `draws` are `noise.size` standard normal numbers. Without them, there is no noise.
        """
        sizes = [math.prod(shape) for shape in self._shapes]
        pieces = np.split(weights, np.cumsum(sizes[:-1])) if isinstance(weights, np.ndarray) else split(weights, sizes)
        arrays = [namespace(piece).reshape(piece, shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
        means, scales = arrays[: len(self.parts)], arrays[len(self.parts) :]
        return means if draws is None else self.noise.added(means, scales, draws)

    def __call__(self, inputs: Arrays, draws: Array | None = None) -> Arrays:
        return self.run(self.split(self.weights, draws), inputs)

    def run(self, values: Sequence[Array], inputs: Arrays) -> Arrays:
        by_id = self._constants | {
            id(part): value if part.trainable else tf.stop_gradient(value)
            for part, value in zip(self.parts, values, strict=True)
        }
        trainable = [by_id[id(variable)] for variable in self.model.trainable_variables]
        fixed = [by_id[id(variable)] for variable in self.model.non_trainable_variables]
        return self.model.stateless_call(trainable, fixed, inputs)[0]
