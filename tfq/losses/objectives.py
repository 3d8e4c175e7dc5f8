"""Losses for each sample, and their weighted means."""

from tfq.nn.runtime.arrays import Array, assert_shapes_match, clip
from tfq.nn.runtime.backend import tf


def huber(error: Array) -> Array:
    """Returns a loss that is quadratic up to 1 and linear beyond, for each sample so that weights can be applied."""
    size = tf.abs(error)
    return tf.where(size < 1, 0.5 * tf.square(error), size - 0.5)


def expectile_loss(error: Array, level: float) -> Array:
    """Above a level of 0.5, its minimum leans towards the higher targets (Kostrikov et al. 2022, equation 5)."""
    return tf.where(error > 0, level, 1 - level) * tf.square(error)


def importance_weighted(loss: Array, weight: Array) -> Array:
    assert_shapes_match(1, loss, weight)
    return tf.reduce_mean(weight * loss)


def mean_where(real: Array, values: Array) -> Array:
    """Returns the mean over real rows, or 0 without any."""
    assert_shapes_match(len(real.shape), real, values)
    return tf.reduce_sum(tf.where(real, values, 0.0)) / tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32)), 1.0)


def variance_where(real: Array, values: Array) -> Array:
    return mean_where(real, tf.square(values - mean_where(real, values)))


def standardized(real: Array, values: Array) -> Array:
    """Zero mean and unit variance over real rows. A lone row stays as it is, since it would lose its sign."""
    scaled = (values - mean_where(real, values)) / (tf.sqrt(variance_where(real, values)) + 1e-8)
    return tf.where(tf.math.count_nonzero(real) > 1, scaled, values)


def clipped_surrogate(ratio: Array, advantage: Array, clip_range: Array) -> Array:
    """PPO's objective as a loss (Schulman et al. 2017, equation 7)."""
    assert_shapes_match(1, ratio, advantage)
    return -tf.minimum(ratio * advantage, clip(ratio, 1 - clip_range, 1 + clip_range) * advantage)


def quantile_huber(quantiles: Array, targets: Array) -> Array:
    """Quantile regression (Dabney et al. 2018) of `[N, critics, Q]` on `[N, targets]`. Returns `[N, critics]`."""
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32) + 0.5) / count
    error = targets[:, None, None, :] - quantiles[..., None]
    return tf.reduce_mean(tf.abs(levels[:, None] - tf.cast(error < 0, tf.float32)) * huber(error), (2, 3))
