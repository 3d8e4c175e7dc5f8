import numpy as np
import pytest

from tfq.nn import optimizers
from tfq.nn.network import Network
from tfq.nn.runtime.backend import keras, tf


def floats(values):
    return tf.constant(values, tf.float32)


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
