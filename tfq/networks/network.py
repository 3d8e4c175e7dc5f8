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

from tfq.backend import keras, tf
from tfq.maths.arrays import Array, namespace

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
    def __init__(self, model: keras.Model) -> None:
        self.model = model
        # Checkpoints depend on this order, so it follows our layer names and not Keras's walk of the graph.
        layers = sorted(model.layers, key=lambda layer: layer.name)
        self.parts = [part for layer in layers for part in layer.weights if keras.backend.is_float_dtype(part.dtype)]
        self._ends = np.cumsum([math.prod(part.shape) for part in self.parts]).tolist()
        self.weights = tf.Variable(np.concatenate([part.numpy().ravel() for part in self.parts]), dtype=tf.float32)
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

    def split(self, weights: Array) -> list[Array]:
        """One array for each of `parts`. From NumPy they are views, which follow later writes to the vector."""
        if isinstance(weights, np.ndarray):
            pieces = np.split(weights, self._ends[:-1])
        else:
            pieces = tf.split(weights, np.diff(self._ends, prepend=0).tolist())
        return [namespace(piece).reshape(piece, part.shape) for piece, part in zip(pieces, self.parts, strict=True)]

    def __call__(self, inputs: Arrays) -> Arrays:
        return self.run(self.split(self.weights), inputs)

    def run(self, values: Sequence[Array], inputs: Arrays) -> Arrays:
        by_id = self._constants | {
            id(part): value if part.trainable else tf.stop_gradient(value)
            for part, value in zip(self.parts, values, strict=True)
        }
        trainable = [by_id[id(variable)] for variable in self.model.trainable_variables]
        fixed = [by_id[id(variable)] for variable in self.model.non_trainable_variables]
        return self.model.stateless_call(trainable, fixed, inputs)[0]
