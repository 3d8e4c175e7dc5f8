import numpy as np
import pytest

from tfq.nn.distributions import Categorical, Gaussian, SquashedGaussian, log_tanh_slope
from tfq.nn.layers import Dueling, dueling_q_values
from tfq.nn.noise import counted_noise
from tfq.nn.runtime.backend import tf
from tfq.utils.seeding import NumpyNoise


def floats(values):
    return tf.constant(values, tf.float32)


def test_dueling():
    value, advantage = floats([[1], [1]]), floats([[0, 2], [10, 30]])
    assert dueling_q_values(value, advantage).numpy().tolist() == [[0, 2], [-9, 11]]
    assert Dueling()(tf.concat([value, advantage], 1)).numpy().tolist() == [[0, 2], [-9, 11]]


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
