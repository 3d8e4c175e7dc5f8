"""Optimizers for one flat weight vector, so that a step is a single pass over memory.

Epsilon stands where PyTorch has it, not where Keras does, so that settings tuned for Stable-Baselines3 carry over.
"""

from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import elementwise
from tfq.utils.errors import UsageError


def clip_by_norm(gradient: Array, limit: float | None) -> Array:
    """The vector holds every tensor's gradient, so this is the global norm."""
    if gradient is None:
        raise UsageError(
            "The gradient is None, so the loss does not depend on the optimizer's weights. Inside the tape, call "
            "policy.step or a Network, and not the Keras model itself."
        )
    if limit is None:
        return gradient
    return gradient * (limit / tf.maximum(tf.sqrt(tf.reduce_sum(tf.square(gradient))), limit))


class Optimizer:
    """Its other variables are saved under the names of its attributes."""

    weights: tf.Variable


class Adam(Optimizer):
    """Optimises one flat vector of weights by Adam (Kingma and Ba 2015). `max_norm` limits the gradient's norm."""

    def __init__(
        self,
        weights: tf.Variable,
        max_norm: float | None = None,
        epsilon: float = 1e-8,
        *,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
    ) -> None:
        self.weights, self._max_norm, self._epsilon, self._momentum = weights, max_norm, epsilon, momentum
        self._weight_decay = weight_decay
        self.mean, self.square = tf.Variable(tf.zeros_like(weights)), tf.Variable(tf.zeros_like(weights))
        self.count = tf.Variable(0, dtype=tf.int64)

    @elementwise
    def step(self, gradient: Array, learning_rate: Array) -> None:
        """Moves the weights against the gradient."""
        gradient = clip_by_norm(gradient, self._max_norm)
        count = tf.cast(self.count.assign_add(1), tf.float32)
        mean = self.mean.assign(self._momentum * self.mean + (1 - self._momentum) * gradient)
        square = self.square.assign(0.999 * self.square + 0.001 * tf.square(gradient))
        # The bias corrections are folded into two scalars, which saves two divisions for each weight.
        root_correction = tf.sqrt(1 - 0.999**count)
        step_size = learning_rate * root_correction / (1 - self._momentum**count)
        change = step_size * mean / (tf.sqrt(square) + self._epsilon * root_correction)
        if self._weight_decay:
            change += learning_rate * self._weight_decay * self.weights
        self.weights.assign_sub(change)


class RMSprop(Optimizer):
    def __init__(self, weights: tf.Variable, max_norm: float | None, epsilon: float, tf_like: bool = False) -> None:
        """With `tf_like`, as in TensorFlow 1: the mean square starts at 1, and epsilon stands under the root."""
        self.weights, self._max_norm, self._epsilon, self._tf_like = weights, max_norm, epsilon, tf_like
        self.square = tf.Variable(tf.ones_like(weights) if tf_like else tf.zeros_like(weights))

    @elementwise
    def step(self, gradient: Array, learning_rate: Array) -> None:
        gradient = clip_by_norm(gradient, self._max_norm)
        square = self.square.assign(0.99 * self.square + 0.01 * tf.square(gradient))
        root = tf.sqrt(square + self._epsilon) if self._tf_like else tf.sqrt(square) + self._epsilon
        self.weights.assign_sub(learning_rate * gradient / root)


@elementwise
def move_towards(target: tf.Variable, online: tf.Variable, share: Array) -> None:
    """Moves `target` towards `online` by Polyak averaging. A share of 1 copies exactly, and 0 changes nothing."""
    target.assign((1 - share) * target + share * online)
