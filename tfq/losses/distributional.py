"""Q-learning on a distribution of returns. Atoms are `[N, atoms, actions]`, and names follow `returns.py`."""

import numpy as np

from tfq.losses.objectives import quantile_huber
from tfq.losses.returns import bootstrap
from tfq.nn.distributions import ActionValues, pick
from tfq.nn.runtime.arrays import Array, assert_shapes_match, clip
from tfq.nn.runtime.backend import tf


def project(returns: Array, probabilities: Array, support: np.ndarray) -> Array:
    """Shares each return's probability between the two nearest atoms of an even support (Bellemare et al. 2017).

    In the paper's algorithm 1, a return that falls exactly on an atom loses its probability. Equation 7 keeps it.
    """
    assert_shapes_match(2, returns, probabilities)
    distance = tf.abs(clip(returns, support[0], support[-1])[:, None, :] - support[:, None])
    return tf.reduce_sum(tf.maximum(1 - distance / (support[1] - support[0]), 0.0) * probabilities[:, None, :], 2)


def categorical_error(
    logits_t: Array,
    action_t: Array,
    reward_t: Array,
    discount_t: Array,
    logits_tp1: Array,
    selector_tp1: ActionValues,
    support: np.ndarray,
) -> Array:
    """The KL divergence from the projected target, which is both Rainbow's loss and its priority."""
    assert_shapes_match(3, logits_t, logits_tp1)
    returns = bootstrap(reward_t[:, None], discount_t[:, None], support)
    # After a termination the logits may be anything, and every return is the reward.
    chosen_tp1 = tf.where(discount_t[:, None] > 0, pick(logits_tp1, selector_tp1.greedy()), 0.0)
    target = tf.stop_gradient(project(returns, tf.nn.softmax(chosen_tp1), support))
    log_probabilities = tf.nn.log_softmax(pick(logits_t, action_t[:, None]))
    return tf.reduce_sum(tf.math.xlogy(target, target) - target * log_probabilities, 1)


def quantile_error(
    quantiles_t: Array,
    action_t: Array,
    reward_t: Array,
    discount_t: Array,
    quantiles_tp1: Array,
    selector_tp1: ActionValues,
) -> Array:
    """QR-DQN's loss (Dabney et al. 2018), averaged over quantiles so that its size does not depend on their number."""
    assert_shapes_match(3, quantiles_t, quantiles_tp1)
    targets = bootstrap(reward_t[:, None], discount_t[:, None], pick(quantiles_tp1, selector_tp1.greedy()))
    return quantile_huber(pick(quantiles_t, action_t[:, None])[:, None], targets)[:, 0]
