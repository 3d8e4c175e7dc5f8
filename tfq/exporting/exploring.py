"""The `sample` signature of `export --explore`: mostly the greedy action, and otherwise any legal one."""

import math

import numpy as np

from tfq.core.actions import ActionSpec, BoxActions, DiscreteActions, MixedActions
from tfq.core.chances import NEAR, is_continuous, is_uniform
from tfq.core.errors import UsageError
from tfq.nn.arrays import Array, namespace
from tfq.nn.backend import tf
from tfq.nn.distributions import Categorical
from tfq.nn.noise import unseeded_noise

# A float64 draw has 52 bits.
_MOST_WHOLE_NUMBERS = 2**40


def require_explorable(actions: ActionSpec) -> None:
    if not is_uniform(actions):
        raise UsageError(
            f"--explore cannot be combined with a {actions.space} action that mixes whole numbers and floats. "
            "The sample signature of a2c, ppo, sac and bc explores by itself."
        )
    if isinstance(actions, BoxActions):
        if not actions.is_bounded:
            raise UsageError(
                "--explore draws from all legal actions, so it needs bounds on each, which this Box lacks."
            )
        if not is_continuous(actions) and actions.spans.max() > _MOST_WHOLE_NUMBERS:
            raise UsageError(f"--explore takes up to {_MOST_WHOLE_NUMBERS:,} whole numbers between two bounds.")


def explored(actions: ActionSpec, greedy: Array, mask: Array | None, epsilon: float) -> tuple[Array, Array]:
    """An action, and the logarithm of what `exploring_chance` gives for it."""
    rows, xp = tf.shape(greedy)[0], namespace(greedy)
    departs = _uniform(rows, 1) < epsilon
    assert not isinstance(actions, MixedActions)
    if isinstance(actions, DiscreteActions):
        logits = tf.zeros((rows, sum(actions.sizes)) if mask is None else tf.shape(mask))
        evenly = Categorical(logits, actions.sizes, mask)
        random, log_anywhere = evenly.sample_with_log_prob(unseeded_noise())
        choice = tf.where(departs, random, greedy)
        action, is_near, log_near = actions.to_env(choice, xp), tf.reduce_all(choice == greedy, 1), 0.0
    elif is_continuous(actions):
        half_range = actions.scaling.half_range.astype(float)
        is_free, greedy = half_range > 0, tf.clip_by_value(greedy, -1.0, 1.0)
        low, high = tf.maximum(greedy - NEAR, -1.0), tf.minimum(greedy + NEAR, 1.0)
        share = tf.cast(_uniform(rows, actions.width), tf.float32)
        choice = tf.where(departs, 2 * share - 1, low + share * (high - low))
        action, stretch = actions.to_env(choice, xp), float(np.log(half_range[is_free]).sum())
        is_near = ~departs[:, 0] | tf.reduce_all((tf.abs(choice - greedy) <= NEAR) | ~is_free, 1)
        log_near = -tf.reduce_sum(tf.math.log(high - low) * is_free.astype(np.float32), 1) - stretch
        log_anywhere = -float(is_free.sum()) * math.log(2) - stretch
    else:
        counts = actions.spans + 1
        random = np.array(actions.low) + tf.cast(_uniform(rows, actions.width) * counts.astype(float), tf.int64)
        greedy = tf.reshape(actions.to_env(greedy, xp), (-1, actions.width))
        flat = tf.where(departs, random, greedy)
        action, is_near = tf.reshape(flat, (-1, *actions.shape)), tf.reduce_all(flat == greedy, 1)
        log_near, log_anywhere = 0.0, -float(np.log(counts).sum())
    by_luck = tf.zeros([rows]) + math.log(epsilon) + log_anywhere
    by_choice = tf.where(is_near, log_near + (math.log1p(-epsilon) if epsilon < 1 else -math.inf), -math.inf)
    return action, tf.reduce_logsumexp([by_luck, by_choice], 0)


def _uniform(rows: Array, width: int) -> Array:
    return tf.raw_ops.RandomUniform(shape=tf.stack([rows, width]), dtype=tf.float64)
