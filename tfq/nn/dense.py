"""The dense layer of every tower and head."""

from typing import Any

from tfq.nn.arrays import Array
from tfq.nn.backend import keras, tf
from tfq.nn.gradients import product


class Dense(keras.layers.Dense):
    """Keras's layer, for `[N, width]` inputs, with a faster gradient."""

    def call(self, x: Array) -> Array:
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
