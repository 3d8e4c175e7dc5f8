import numpy as np
import pytest

from tfq.nn.layers import LayerNormalization
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.compile import Xla, compiled
from tfq.nn.runtime.gradients import layer_norm


def test_layer_norm_has_known_values():
    result = layer_norm(tf.constant([[1.0, 7.0], [5.0, 5.0]]), tf.constant([1.0, 2.0]), tf.constant([0.0, 3.0]), 16.0)
    np.testing.assert_allclose(result, [[-0.6, 4.2], [0.0, 3.0]], rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 6), (5, 6), (3, 2, 6)])
def test_a_compiled_layer_norm_has_the_values_and_the_gradients_of_keras(shape):
    random = np.random.default_rng(0)
    x, upstream, scale, offset = (random.normal(1, 2, each).astype(np.float32) for each in (shape, shape, 6, 6))

    def results(kind, xla):
        layer = kind(epsilon=1e-5)
        layer.build(shape)

        def step(*operands):
            with tf.GradientTape() as tape:
                tape.watch(operands)
                y = layer.stateless_call(operands[1:], [], operands[0])[0]
            return [y, *tape.gradient(y, operands, tf.constant(upstream))]

        operands = [*map(tf.constant, (x, scale, offset))]
        return compiled(step, xla, *operands)[0](operands)

    plain = results(keras.layers.LayerNormalization, Xla.OFF)
    for ours, theirs in zip(results(LayerNormalization, Xla.WHOLE), plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
