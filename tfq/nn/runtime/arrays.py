"""The few array functions that acting needs, under the same names for NumPy and TensorFlow.

Code that takes its functions from `namespace(x)` runs in NumPy while acting and in the graph while learning and
serving, so there is one definition of the policy.
"""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from tfq.utils.arrays import NUMPY
from tfq.utils.arrays import Array as Array


@functools.cache
def _tensorflow() -> SimpleNamespace:
    """On demand, since a machine that only plays has none."""
    from tfq.nn.runtime.backend import tf

    def length(x: Array, axis: int) -> Array:
        return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]

    def places(x: Array, axis: int) -> Array:
        return tf.cast(tf.range(length(x, axis)), tf.int64) if x.shape[axis] is None else np.arange(x.shape[axis])

    return SimpleNamespace(
        abs=tf.abs,
        argmax=lambda x: tf.argmax(x, -1),
        astype=tf.cast,
        concat=lambda parts: tf.concat(parts, -1),
        cos=tf.cos,
        exp=tf.exp,
        expand=tf.expand_dims,
        floor=tf.floor,
        length=length,
        log=tf.math.log,
        logaddexp=lambda x, y: tf.reduce_logsumexp([x, y], 0),
        max=lambda x: tf.reduce_max(x, -1),
        maximum=tf.maximum,
        minimum=tf.minimum,
        places=places,
        reshape=tf.reshape,
        round=tf.round,
        sign=tf.sign,
        sin=tf.sin,
        softplus=tf.nn.softplus,
        sqrt=tf.sqrt,
        stack=lambda parts: tf.stack(parts, -1),
        sum=lambda x: tf.reduce_sum(x, -1),
        take=lambda x, columns: tf.gather(x, columns, axis=1),
        tanh=tf.tanh,
        transpose=tf.transpose,
        where=tf.where,
        zeros_like=tf.zeros_like,
    )


def namespace(x: Array) -> SimpleNamespace:
    """Reductions, `argmax`, `concat` and `stack` work on the last axis. `places` counts along an axis, from 0.

    `expand` adds axis 1 or -1. LiteRT cannot convert indexing with None where two sizes are unknown.
    """
    return NUMPY if isinstance(x, np.ndarray) else _tensorflow()


def clip(x: Array, low: Any, high: Any) -> Array:
    xp = namespace(x)
    return xp.minimum(xp.maximum(x, low), high)


def log_softmax(logits: Array) -> Array:
    xp = namespace(logits)
    shifted = logits - xp.expand(xp.max(logits), -1)
    return shifted - xp.expand(xp.log(xp.sum(xp.exp(shifted))), -1)


def assert_shapes_match(rank: int, *arrays: Array) -> None:
    """`[B]` against `[B, 1]` would broadcast to `[B, B]` and train on nonsense without an error."""
    shapes = {tuple(array.shape) for array in arrays}
    if len(shapes) > 1 or len(next(iter(shapes))) != rank:
        raise ValueError(f"Expected equal shapes of rank {rank}, not {[tuple(array.shape) for array in arrays]}")
