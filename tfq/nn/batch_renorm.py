"""Batch renormalisation (Ioffe 2017), with the constants of CrossQ (Bhatt et al. 2024)."""

from contextvars import ContextVar
from typing import Any

import numpy as np

from tfq.nn.runtime.arrays import Array, clip, namespace
from tfq.nn.runtime.backend import keras, tf

updates_so_far: ContextVar[Any] = ContextVar("updates_so_far", default=None)
"""Set in training mode. Keras's own flag would also reach an encoder whose owner has not asked for it."""

_MOMENTUM, _EPSILON, _MOST_RATIO, _MOST_SHIFT = 0.01, 1e-3, 3.0, 5.0
# Until then, it is plain batch normalisation.
_WARM_UP = 100_000


def renormalised(x: Array, mean: Array, variance: Array, scale: Array, offset: Array) -> Array:
    return (x - mean) * (scale / namespace(x).sqrt(variance + _EPSILON)) + offset


def in_other_units(weights: list[np.ndarray], slope: np.ndarray, intercept: np.ndarray) -> None:
    """Changes the weights, so that they make of `x` what they made of `slope * x + intercept`."""
    mean, variance, scale, offset = weights
    is_kept = slope != 0
    # Batch statistics will replace the running ones, so only a column that has become constant moves the offset.
    offset[:] = np.where(is_kept, offset, renormalised(intercept, mean, variance, scale, offset))
    slope = np.where(is_kept, slope, 1)
    new_variance = np.where(is_kept, variance / np.square(slope), 1)
    scale *= is_kept * slope * np.sqrt((new_variance + _EPSILON) / (variance + _EPSILON))
    mean[:] = is_kept * (mean - intercept) / slope
    variance[:] = new_variance


class BatchRenorm(keras.layers.Layer):
    def build(self, shape: tuple[int, ...]) -> None:
        def weight(name: str, initial: str, trainable: bool) -> Any:
            return self.add_weight(shape=shape[-1:], initializer=initial, trainable=trainable, name=name)

        self.mean, self.variance = weight("mean", "zeros", False), weight("variance", "ones", False)
        self.scale, self.offset = weight("scale", "ones", True), weight("offset", "zeros", True)

    def call(self, x: Array) -> Array:
        mean, variance, scale, offset = map(tf.convert_to_tensor, (self.mean, self.variance, self.scale, self.offset))
        if (updates := updates_so_far.get()) is None:
            return renormalised(x, mean, variance, scale, offset)
        own_mean, own_variance = tf.nn.moments(x, [0])
        self.mean.assign(mean + _MOMENTUM * (own_mean - mean))
        self.variance.assign(variance + _MOMENTUM * (own_variance - variance))
        deviation, is_warm = tf.sqrt(variance + _EPSILON), updates >= _WARM_UP
        ratio = tf.where(is_warm, clip(tf.sqrt(own_variance + _EPSILON) / deviation, 1 / _MOST_RATIO, _MOST_RATIO), 1.0)
        shift = tf.where(is_warm, clip((own_mean - mean) / deviation, -_MOST_SHIFT, _MOST_SHIFT), 0.0)
        ratio, shift = tf.stop_gradient(ratio), tf.stop_gradient(shift)
        return renormalised(x, own_mean, own_variance, scale * ratio, scale * shift + offset)
