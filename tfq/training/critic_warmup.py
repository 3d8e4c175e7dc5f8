"""Keeping a policy that a run starts from in place, while its critics catch up."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tfq.algorithms.learner import Clock, Learner
from tfq.nn.distributions import ActionValues
from tfq.nn.runtime.backend import keras, tf


class CriticWarmup:
    """Takes back the part of each update that the policy is not yet free to make, for any learner."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._weights = learner, learner.policy.network.weights
        self._is_free = _only_for_values(learner)

    @staticmethod
    def suits(learner: Learner) -> bool:
        """Q-values are a policy and its critic at once, so their learner has to see to it."""
        return learner.is_held and not issubclass(learner.policy.kind, ActionValues)

    @contextmanager
    def around_update(self, clock: Clock) -> Iterator[None]:
        before = self._weights.read_value()
        yield
        share = tf.maximum(self._is_free, self._learner.freedom(clock))
        self._weights.assign(before + share * (self._weights - before))


def _only_for_values(learner: Learner) -> np.ndarray:
    """Returns 1 for each weight that no choice depends on."""
    network = learner.policy.network
    deciding = keras.Model(network.model.input, [network.model.output[name] for name in learner.policy.kind.outputs])
    held, flags = set(map(id, deciding.weights)), np.zeros(network.weights.shape, np.float32)
    for part, view in zip(network.parts, network.split(flags), strict=True):
        view[...] = id(part) not in held
    return flags
