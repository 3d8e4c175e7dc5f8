import numpy as np
import pytest

from tfq.losses import objectives, returns
from tfq.nn import optimizers
from tfq.nn.backend import keras, tf
from tfq.nn.distributions import ActionValues, Categorical, Gaussian, SquashedGaussian, log_tanh_slope
from tfq.nn.heads import Dueling, dueling_q_values
from tfq.nn.network import Network
from tfq.nn.noise import NumpyNoise, counted_noise


def floats(values):
    return tf.constant(values, tf.float32)


@pytest.mark.parametrize(("discount", "expected"), [(0.5, [2, 4, 100]), (0.0, [0.75, -1, 100])])
def test_gae_is_cut_by_either_ending(discount, expected):
    # The third row holds the final observation, with decoys in all that it should not use.
    reward, discounts = floats([[1], [1], [777], [100]]), floats([[0.5], [discount], [0.5], [0]])
    value, real = floats([[1], [2], [10], [0], [np.inf]]), tf.constant([[True], [True], [False], [True]])
    advantages = returns.generalized_advantages(reward, discounts, real, value[:-1], value[1:], 0.5)
    assert advantages[real].numpy().tolist() == expected


def test_dueling():
    value, advantage = floats([[1], [1]]), floats([[0, 2], [10, 30]])
    assert dueling_q_values(value, advantage).numpy().tolist() == [[0, 2], [-9, 11]]
    assert Dueling()(tf.concat([value, advantage], 1)).numpy().tolist() == [[0, 2], [-9, 11]]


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


def test_the_norm_limit_is_global():
    x = keras.Input((1,), name="x")
    network = Network(keras.Model({"x": x}, {"y": keras.layers.Dense(1)(x)}))
    with tf.GradientTape() as tape:
        y = 4 * network({"x": floats([[0.75]])})["y"]
    gradient = tape.gradient(y, network.weights)
    assert gradient.numpy().tolist() == [3, 4]
    np.testing.assert_allclose(optimizers.clip_by_norm(gradient, 1.0), [0.6, 0.8])
    assert optimizers.clip_by_norm(gradient, 6.0).numpy().tolist() == [3, 4]


def test_epsilon_stands_outside_the_root():
    weights = tf.Variable([0.0])
    adam = optimizers.Adam(weights, epsilon=1.0)
    for _ in range(2):
        adam.step(floats([3]), 1.0)
    assert weights.numpy()[0] == pytest.approx(-2 * 3 / (3 + 1), rel=1e-4)
    weights.assign([0.0])
    optimizers.RMSprop(weights, None, epsilon=1.0).step(floats([30]), 1.0)
    assert weights.numpy()[0] == pytest.approx(-30 / (3 + 1))


@pytest.mark.parametrize("array", [np.array, floats])
def test_the_tanh_correction_stays_finite(array):
    np.testing.assert_allclose(log_tanh_slope(array([10.0, -10.0, 0.0])), [-18.6137, -18.6137, 0], atol=1e-4)


def test_gaussian_densities():
    mean, log_std = np.full((1, 1), 0.5), np.full((1, 1), np.log(2))
    assert Gaussian(mean, log_std).log_prob(np.array([[2.5]]))[0] == pytest.approx(-2.112086)
    assert Gaussian(mean, log_std).entropy()[0] == pytest.approx(2.112086)
    squashed = SquashedGaussian(np.zeros((200_000, 1)), np.zeros((200_000, 1)))
    choice, log_prob = squashed.sample_with_log_prob(NumpyNoise(np.random.default_rng(0)))
    # Weighting samples by one over their density measures the interval that they fall in.
    assert np.mean((np.abs(choice[:, 0]) < 0.5) / np.exp(log_prob)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("in_graph", [False, True])
def test_components_of_unequal_size_with_a_mask(in_graph):
    logits, mask = np.tile(np.log([1, 3, 1, 50, 1], dtype=np.float32), (20_000, 1)), np.array([[1, 1, 1, 0, 1]])
    distribution = Categorical(floats(logits) if in_graph else logits, (2, 3), mask)
    noise = counted_noise(0, tf.constant(0, tf.int64)) if in_graph else NumpyNoise(np.random.default_rng(0))
    choice, log_prob = map(np.asarray, distribution.sample_with_log_prob(noise))
    np.testing.assert_allclose(distribution.probabilities()[0], [0.25, 0.75, 0.5, 0, 0.5], atol=1e-6)
    np.testing.assert_allclose(np.exp(log_prob), np.where(choice[:, 0], 0.375, 0.125), rtol=1e-5)
    assert choice[:, 0].mean() == pytest.approx(0.75, abs=0.01)
    assert set(choice[:, 1]) == {0, 2}
    assert float(distribution.entropy()[0]) == pytest.approx(0.562335 + np.log(2), abs=1e-5)


def test_clipping_is_pessimistic():
    loss = objectives.clipped_surrogate(floats([2, 2, 0.5, 0.5]), floats([1, -1, 1, -1]), 0.25)
    assert loss.numpy().tolist() == [-1.25, 2, -0.5, 0.75]


def test_truncated_quantiles():
    assert returns.lowest_quantiles(floats([[[1, 8, 9], [2, 3, 4]]]), 1).numpy().tolist() == [[1, 2, 3, 4]]
    # Levels 0.25 and 0.75: errors 2 and -0.5 cost 0.25 * 1.5 and 0.25 * 0.125.
    assert objectives.quantile_huber(floats([[[0, 2.5]]]), floats([[2]])).numpy().tolist() == [[0.203125]]
