"""The user's encoder is served, or refused before the first step by the name of its layer."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import small

import tfq
from tfq.exporting import publish as publishing
from tfq.nn.runtime.backend import keras, tf

layers = keras.layers


class Picture(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 255, (8, 8, 2), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.full((8, 8, 2), 9, np.uint8), {}

    def step(self, action):
        raise AssertionError("The first step was taken.")


def around(culprit):
    inner = keras.Sequential([culprit, layers.ReLU()], name="inner")
    return keras.Sequential([layers.Conv2D(4, 3, name="innocent"), inner, layers.Flatten()])


def applying(function):
    return around(layers.Lambda(function, output_shape=lambda shape: shape, name="culprit"))


def grouped():
    return around(layers.Conv2D(4, 3, groups=2, name="culprit"))


def channels_first():
    return around(layers.Conv2D(4, 3, data_format="channels_first", name="culprit"))


def jitted():
    inner = tf.function(lambda x: x * 2, jit_compile=True)
    return applying(tf.function(lambda x: inner(x) + 1))


def in_python():
    return applying(lambda x: tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32), x.shape))


def noisy():
    return applying(lambda x: x + tf.random.normal(tf.shape(x)))


def with_variable():
    scale = tf.Variable(2.0)
    return applying(lambda x: x * scale)


def with_fixed_batch():
    return applying(lambda x: x * np.ones((len(x), 1, 1, 1), np.float32))


def overflowing():
    return applying(lambda x: tf.exp(x + 1000))


def servable():
    return around(layers.DepthwiseConv2D(3))


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        ("grouped", "a convolution with groups"),
        ("channels_first", "channels_first"),
        ("jitted", "jit_compile=True"),
        ("in_python", "a Python function"),
        ("noisy", "a random draw"),
        ("with_variable", "tf.Variable"),
        ("with_fixed_batch", "a batch of unknown size"),
    ],
)
def test_a_layer_that_cannot_be_served_is_named(encoder, cause):
    with pytest.raises(tfq.RunError, match=f"layer 'culprit' .*{cause}"):
        tfq.train("dqn", Picture, out="run", **small("dqn", encoder=f"test_encoders:{encoder}"))
    assert not Path("run").exists()


def test_whatever_else_fails_an_export_is_found_by_trying_one():
    with pytest.raises(tfq.RunError, match=r"encoder=test_encoders:overflowing would end without an export.*overflows"):
        tfq.train("a2c", Picture, **small("a2c", encoder="test_encoders:overflowing"))


def test_a_servable_encoder_goes_on_to_its_first_step():
    with pytest.raises(AssertionError, match="first step"):
        tfq.train("ppo", Picture, **small("ppo", encoder="test_encoders:servable", recurrent="gru", recurrent_size=4))


def test_a_built_in_encoder_is_not_tried(monkeypatch):
    monkeypatch.delattr(publishing, "export")
    with pytest.raises(AssertionError, match="first step"):
        tfq.train("dqn", Picture, **small("dqn"))
