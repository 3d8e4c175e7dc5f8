"""Targets and advantages. A name that ends in `_t` belongs to the step, and `_tp1` to its successor."""

from tfq.nn.distributions import ActionValues, pick
from tfq.nn.runtime.arrays import Array, assert_shapes_match
from tfq.nn.runtime.backend import tf


def bootstrap(reward_t: Array, discount_t: Array, value_tp1: Array) -> Array:
    """Returns `reward + discount * value`. The value after a termination may be anything, infinity included."""
    return tf.stop_gradient(reward_t + tf.where(discount_t > 0, discount_t * value_tp1, 0.0))


def q_learning_error(
    q_t: Array, action_t: Array, reward_t: Array, discount_t: Array, q_tp1: Array, selector_tp1: ActionValues
) -> Array:
    """The TD error of each sample. `selector_tp1` picks the next action, and `q_tp1` values it.

    With the target network in both roles this is DQN (Mnih et al. 2015). With the online network as the selector it
    is Double DQN (van Hasselt et al. 2016).
    """
    assert_shapes_match(2, q_t, q_tp1)
    assert_shapes_match(1, action_t, reward_t, discount_t)
    return bootstrap(reward_t, discount_t, pick(q_tp1, selector_tp1.greedy()[:, 0])) - pick(q_t, action_t)


def generalized_advantages(
    reward_t: Array, discount_t: Array, real_t: Array, value_t: Array, value_tp1: Array, lambda_: float
) -> Array:
    """Returns GAE (Schulman et al. 2016) for `[T, B]` rows. With `lambda_` 1, it is the n-step return minus the value.

    The row of a final observation gets 0, which keeps the sum from crossing into the next episode.
    """
    assert_shapes_match(2, reward_t, discount_t, real_t, value_t, value_tp1)
    error_t = tf.where(real_t, bootstrap(reward_t, discount_t, value_tp1) - value_t, 0.0)
    decay_t = tf.where(real_t, lambda_ * discount_t, 0.0)
    return tf.scan(
        lambda later, row: row[0] + row[1] * later, (error_t, decay_t), tf.zeros_like(error_t[0]), reverse=True
    )


def lowest_quantiles(quantiles: Array, dropped_per_critic: int) -> Array:
    """Pools `[N, critics, quantiles]` and drops the highest, which are the overestimates (Kuznetsov et al. 2020)."""
    _, critics, each = quantiles.shape
    return tf.sort(tf.reshape(quantiles, (-1, critics * each)), axis=-1)[:, : critics * (each - dropped_per_critic)]
