"""Losses that draw a policy towards given choices, for each sample."""

import math

from tfq.nn.distributions import ActionValues, Categorical, Distribution, Gaussian, Mixed, factors
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf

# That of Kostrikov et al. 2022. It keeps one lucky step from outweighing a common action.
_LARGEST_WEIGHT = 100
_LARGEST_OWN_WEIGHT = 10


def mismatch(distribution: Distribution, choice: Array) -> Array:
    """Of the greedy choice: 1 for another discrete one, and the squared distance for a continuous one."""
    if isinstance(distribution, Mixed):
        return sum(mismatch(*each) for each in factors(distribution, choice))
    greedy = distribution.greedy()
    if isinstance(distribution, ActionValues | Categorical):
        return tf.cast(tf.reduce_any(tf.not_equal(greedy, choice), 1), tf.float32)
    return tf.reduce_sum(tf.square(greedy - choice), 1)


def imitation_loss(distribution: Categorical | Gaussian | Mixed, choice: Array) -> Array:
    """The negative log-likelihood. A Gaussian's mean is fitted by least squares, apart from its spread.

    The optimum is the same, but on a log without noise the likelihood's gradient would grow without end.
    """
    if isinstance(distribution, Mixed):
        return sum(imitation_loss(*each) for each in factors(distribution, choice))
    if isinstance(distribution, Categorical):
        return -distribution.log_prob(choice)
    variance = tf.stop_gradient(tf.square(distribution.mean - choice)) + 1e-6
    spread_loss = distribution.log_std + 0.5 * variance * tf.exp(-2 * distribution.log_std)
    return mismatch(distribution, choice) + tf.reduce_sum(spread_loss - tf.stop_gradient(spread_loss), 1)


def capped_weights(exponent: Array) -> Array:
    return tf.exp(tf.minimum(exponent, math.log(_LARGEST_WEIGHT)))


def relative_weights(exponent: Array, own_exponent: Array) -> Array:
    """Two good actions would tie at the cap, so a state's weights shrink until the policy's own is well below it.

    A factor for a whole state leaves its best policy as it is. The own action may be one that the log lacks, with a
    value that is far too high, so no step that is better than the average shrinks below 1.
    """
    excess = tf.nn.relu(own_exponent - math.log(_LARGEST_OWN_WEIGHT))
    return capped_weights(tf.maximum(exponent - excess, tf.minimum(exponent, 0.0)))


def conservative_gap(values: ActionValues, choice: Array, unit: Array) -> Array:
    """How far a soft maximum of the legal values lies above the choice's (Kumar et al. 2020, equation 4)."""
    logits = Categorical(values.q_values / unit, (values.q_values.shape[1],), values.mask)
    return -unit * logits.log_prob(choice)
