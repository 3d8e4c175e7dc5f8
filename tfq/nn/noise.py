"""Noise for sampling an action inside a graph: one kind for learning and one for serving."""

from collections.abc import Callable, Sequence
from typing import Any

from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.internals import as_argument


class GraphNoise:
    def __init__(self, uniform: Callable[[Array], Array], normal: Callable[[Array], Array]) -> None:
        self._uniform, self._normal = uniform, normal

    def normal(self, like: Array) -> Array:
        return self._normal(tf.shape(like))

    def gumbel(self, like: Array) -> Array:
        return -tf.math.log(-tf.math.log(tf.maximum(self._uniform(tf.shape(like)), 1e-20)))


def counted_noise(seed: int, counter: Array) -> GraphNoise:
    """Decided by a seed and a counter alone, because XLA ignores the seeds of stateful draws."""
    # As a constant in the graph, the seed would keep other runs from sharing what XLA has compiled.
    key = tf.stack([as_argument(seed), counter])
    return GraphNoise(
        lambda shape: tf.random.stateless_uniform(shape, key), lambda shape: tf.random.stateless_normal(shape, key)
    )


def unseeded_noise() -> GraphNoise:
    """Different in every replica. The raw operations are used since `tf.random` would bake in a global seed."""
    return GraphNoise(
        lambda shape: tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32),
        lambda shape: tf.raw_ops.RandomStandardNormal(shape=shape, dtype=tf.float32),
    )


class UnseededRandom:
    """Uniform numbers as a NumPy `Generator` gives them, which are different in every replica."""

    def random(self, size: Sequence[Array], dtype: Any) -> Array:
        return tf.raw_ops.RandomUniform(shape=tf.stack(size), dtype=dtype)
