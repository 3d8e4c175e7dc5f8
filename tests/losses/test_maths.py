import numpy as np
import pytest

from tfq.losses import objectives, returns
from tfq.nn.distributions import ActionValues
from tfq.nn.runtime.backend import tf


def floats(values):
    return tf.constant(values, tf.float32)


@pytest.mark.parametrize(("discount", "expected"), [(0.5, [2, 4, 100]), (0.0, [0.75, -1, 100])])
def test_gae_is_cut_by_either_ending(discount, expected):
    # The third row holds the final observation, with decoys in all that it should not use.
    reward, discounts = floats([[1], [1], [777], [100]]), floats([[0.5], [discount], [0.5], [0]])
    value, real = floats([[1], [2], [10], [0], [np.inf]]), tf.constant([[True], [True], [False], [True]])
    advantages = returns.generalized_advantages(reward, discounts, real, value[:-1], value[1:], 0.5)
    assert advantages[real].numpy().tolist() == expected


@pytest.mark.parametrize(("mask", "expected"), [(None, 20), ([[1, 0, 1]], 30)])
def test_the_selector_picks_a_legal_action_and_the_target_values_it(mask, expected):
    selector = ActionValues(floats([[-3, -1, -2]]), mask and tf.constant(mask))
    action = tf.constant([1], tf.int64)
    error = returns.q_learning_error(
        floats([[99, 1, 99]]), action, floats([1]), floats([1]), floats([[90, 20, 30]]), selector
    )
    assert error.numpy().tolist() == [expected]


def test_a_column_is_not_broadcast_against_a_row():
    with pytest.raises(ValueError, match="rank 1"):
        objectives.importance_weighted(floats([[1], [2]]), floats([1, 1]))


def test_weights_apply_to_each_sample():
    errors = tf.Variable([1.0, 3.0])
    with tf.GradientTape() as tape:
        loss = objectives.importance_weighted(objectives.huber(errors), floats([1, 0]))
    assert loss == 0.25
    assert tape.gradient(loss, errors).numpy().tolist() == [0.5, 0]


def test_clipping_is_pessimistic():
    loss = objectives.clipped_surrogate(floats([2, 2, 0.5, 0.5]), floats([1, -1, 1, -1]), 0.25)
    assert loss.numpy().tolist() == [-1.25, 2, -0.5, 0.75]


def test_truncated_quantiles():
    assert returns.lowest_quantiles(floats([[[1, 8, 9], [2, 3, 4]]]), 1).numpy().tolist() == [[1, 2, 3, 4]]
    # Levels 0.25 and 0.75: errors 2 and -0.5 cost 0.25 * 1.5 and 0.25 * 0.125.
    assert objectives.quantile_huber(floats([[[0, 2.5]]]), floats([[2]])).numpy().tolist() == [[0.203125]]
