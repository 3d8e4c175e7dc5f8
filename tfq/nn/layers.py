"""The small layers of the built-in heads."""

from typing import Any

import numpy as np

from tfq.nn.distributions import pick
from tfq.nn.runtime.arrays import Array, log_softmax, namespace
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.compile import is_compiled_for_cpu
from tfq.nn.runtime.gradients import layer_norm, product
from tfq.nn.runtime.precision import in_bfloat16, rounds


def dueling_q_values(value: Array, advantage: Array) -> Array:
    """Wang et al. 2016, equation 9. Actions lie on the last axis."""
    return value + advantage - namespace(advantage).sum(advantage)[..., None] / advantage.shape[-1]


def slightly_leaky_relu(x: Array) -> Array:
    """With PyTorch's slope. Keras's is 0.2."""
    return keras.activations.leaky_relu(x, 0.01)


class Portable(keras.layers.Layer):
    """A layer without weights whose `call` takes NumPy arrays as well as tensors."""


class Dueling(Portable):
    """Takes the state's value and the actions' advantages side by side, so that one product computes both."""

    def call(self, x: Array) -> Array:
        return dueling_q_values(x[..., :1], x[..., 1:])


class Expectation(Portable):
    """From `[N, atoms, actions]` to Q-values. The atoms are logits over `support`, or without one quantiles."""

    def __init__(self, support: np.ndarray | None, name: str) -> None:
        super().__init__(name=name)
        self._support = support

    def call(self, atoms: Array) -> Array:
        xp = namespace(atoms)
        by_action = xp.transpose(atoms, (0, 2, 1))
        if self._support is None:
            return xp.sum(by_action) / atoms.shape[1]
        return xp.sum(xp.exp(log_softmax(by_action)) * self._support)


class FromEnvUnits(Portable):
    """From an action as the environment takes it to a choice, for which the bounds are -1 and 1."""

    def __init__(self, centre: np.ndarray, half_range: np.ndarray, name: str) -> None:
        super().__init__(name=name)
        self._centre, self._half_range = centre, half_range

    def call(self, x: Array) -> Array:
        return (x - self._centre) / self._half_range


class Columns(Portable):
    def __init__(self, columns: slice, name: str) -> None:
        super().__init__(name=name)
        self._columns = columns

    def call(self, x: Array) -> Array:
        return x[:, self._columns]


class Picked(Portable):
    """The rows of a replayed window that an update is about. Without any picks, as in acting, all."""

    def call(self, x: Array, picks: Array) -> Array:
        return tf.gather(x, picks) if picks.shape[0] else x


class ValueUnder(keras.layers.Layer):
    """From the value of each action to that of a choice: one index, or a probability for each action."""

    def call(self, values: Array, choice: Array) -> Array:
        if values.shape[1] == 1:
            return values
        if choice.shape[1] == 1:
            return pick(values, tf.cast(choice[:, 0], tf.int64))[:, None]
        return tf.reduce_sum(values * choice, 1, keepdims=True)

    def compute_output_shape(self, values_shape: tuple[int, ...], choice_shape: tuple[int, ...]) -> tuple[int, int]:
        return values_shape[0], 1


def state_dependent_spread(features: Array, log_scales: Array) -> tuple[Array, Array]:
    """gSDE (Raffin et al. 2021): each feature has a noise of its own for each action.

    Gives the log deviation of their sum, and `[N, features, actions]` loadings that make it a standard normal draw.
    """
    xp = namespace(features)
    # Without a constant among them, there would be no noise where all features are 0, as at many a start.
    features = xp.concat([features, xp.zeros_like(features[:, :1]) + 1])
    scales = xp.exp(log_scales)
    deviation = xp.sqrt((features * features) @ (scales * scales) + 1e-12)
    return xp.log(deviation), features[..., None] * scales / deviation[:, None]


class StateDependentSpread(keras.layers.Layer):
    def __init__(self, shape: tuple[int, int], initial: float | np.ndarray, moves_features: bool, name: str) -> None:
        super().__init__(name=name)
        self.log_scales = self.add_weight(shape=shape, initializer=keras.initializers.Constant(initial))
        self._moves_features = moves_features

    def call(self, x: Array) -> tuple[Array, Array]:
        return state_dependent_spread(
            x if self._moves_features else tf.stop_gradient(x), tf.convert_to_tensor(self.log_scales)
        )


class ValueOfChoice(keras.layers.Layer):
    """From a state's value, beside one term for each option of each component, to the sum for a discrete choice."""

    def __init__(self, sizes: tuple[int, ...], name: str) -> None:
        super().__init__(name=name)
        self._component = np.repeat(np.arange(len(sizes)), sizes)
        self._option = np.concatenate([np.arange(size) for size in sizes])

    def call(self, x: Array, choice: Array) -> Array:
        is_chosen = (choice if choice.shape[1] == 1 else tf.gather(choice, self._component, axis=1)) == self._option
        return x[:, :1] + tf.reduce_sum(tf.where(is_chosen, x[:, 1:], 0.0), 1, keepdims=True)


class LearnedConstant(keras.layers.Layer):
    """The same trainable vector for every row."""

    def __init__(self, width: int, initial: float | np.ndarray, name: str) -> None:
        super().__init__(name=name)
        self.constant = self.add_weight(shape=(width,), initializer=keras.initializers.Constant(initial))

    def call(self, x: Array) -> Array:
        return tf.zeros_like(x[:, :1]) + self.constant


class Embedding(keras.layers.Layer):
    """From `[N, frames]` indices, as floats, to their rows side by side.

    It starts at zero, so that a value that is rare or new stays near what all have in common.
    """

    def __init__(self, values: int, width: int, name: str) -> None:
        super().__init__(name=name)
        self.table = self.add_weight(shape=(values, width), initializer="zeros", name="table")

    def call(self, codes: Array) -> Array:
        rows = tf.gather(tf.convert_to_tensor(self.table), tf.cast(tf.reshape(codes, [-1]), tf.int32))
        return tf.reshape(rows, (-1, codes.shape[1] * self.table.shape[1]))


class Dense(keras.layers.Dense):
    """Keras's layer, for `[N, width]` or `[N, items, width]` inputs, with a faster gradient."""

    def call(self, x: Array) -> Array:
        if len(x.shape) == 2:
            return self._of_rows(x)
        return tf.reshape(self._of_rows(tf.reshape(x, (-1, x.shape[2]))), (-1, namespace(x).length(x, 1), self.units))

    def _of_rows(self, x: Array) -> Array:
        return self.activation(tf.nn.bias_add(product(x, tf.convert_to_tensor(self.kernel)), self.bias))


class LayerNormalization(keras.layers.LayerNormalization):
    """Keras's layer, over the last axis, with a faster gradient."""

    def call(self, x: Array) -> Array:
        if not is_compiled_for_cpu() or len(x.shape) != 2:
            return super().call(x)
        return layer_norm(x, tf.convert_to_tensor(self.gamma), tf.convert_to_tensor(self.beta), self.epsilon)


class Conv2D(keras.layers.Conv2D):
    """Keras's layer, which follows the setting `precision`."""

    def convolution_op(self, x: Array, kernel: Array) -> Array:
        kernel = tf.convert_to_tensor(kernel)
        return in_bfloat16(super().convolution_op, x, kernel) if rounds(kernel) else super().convolution_op(x, kernel)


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
