"""The dense layer of every tower and head."""

from tfq.nn.arrays import Array
from tfq.nn.backend import keras, tf
from tfq.nn.gradients import product


class Dense(keras.layers.Dense):
    """Keras's layer, for `[N, width]` inputs, with a faster gradient."""

    def call(self, x: Array) -> Array:
        return self.activation(tf.nn.bias_add(product(x, tf.convert_to_tensor(self.kernel)), self.bias))
