"""The dense layer of every tower and head."""

from typing import Any

from tfq.nn.arrays import Array, namespace
from tfq.nn.backend import keras, tf
from tfq.nn.gradients import product


class Dense(keras.layers.Dense):
    """Keras's layer, for `[N, width]` or `[N, items, width]` inputs, with a faster gradient."""

    def call(self, x: Array) -> Array:
        if len(x.shape) == 2:
            return self._of_rows(x)
        return tf.reshape(self._of_rows(tf.reshape(x, (-1, x.shape[2]))), (-1, namespace(x).length(x, 1), self.units))

    def _of_rows(self, x: Array) -> Array:
        return self.activation(tf.nn.bias_add(product(x, tf.convert_to_tensor(self.kernel)), self.bias))


def dense(x: Array, width: int, name: str, gain: float | None = None, activation: Any = None) -> Array:
    """Orthogonal with a gain, or else PyTorch's default, which published settings were tuned with.

    Each layer gets initializers of its own: a shared one would give twin critics the same weights.
    """
    kernel: Any
    if gain is None:
        bound = x.shape[-1] ** -0.5
        kernel, bias = keras.initializers.RandomUniform(-bound, bound), keras.initializers.RandomUniform(-bound, bound)
    else:
        kernel, bias = keras.initializers.Orthogonal(gain), keras.initializers.Zeros()
    return Dense(width, activation, kernel_initializer=kernel, bias_initializer=bias, name=name)(x)
