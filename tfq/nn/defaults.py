"""Keras and TensorFlow as they are when nobody has changed a global setting.

An environment or a script may change them for models of its own, and a run must not depend on that.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from tfq.nn.backend import keras, keras_state, tf, tf_config, tf_ops

Setting = tuple[Callable[[], Any], Callable[[Any], Any], Any]
"""How to read it, how to write it, and its default."""


def _of_keras(name: str) -> Setting:
    # Unlike the public getters, this tells "not set" from a value, and an unset policy follows `floatx`.
    return partial(keras_state.get_global_attribute, name), partial(keras_state.set_global_attribute, name), None


def _of_numpy_behaviour(name: str, default: Any) -> Setting:
    # TensorFlow has a public way to switch it on, and none to switch it off.
    return partial(getattr, tf_ops, name), partial(setattr, tf_ops, name), default


_SETTINGS: list[Setting] = [
    (keras.config.floatx, keras.config.set_floatx, "float32"),
    (keras.config.epsilon, keras.config.set_epsilon, 1e-7),
    (keras.config.image_data_format, keras.config.set_image_data_format, "channels_last"),
    _of_keras("dtype_policy"),
    (tf.config.functions_run_eagerly, tf.config.run_functions_eagerly, False),
    _of_numpy_behaviour("_dtype_conversion_mode", tf_ops.PromoMode.OFF),
    _of_numpy_behaviour("_numpy_style_slicing", False),
]
# Two threads that overlapped would put back each other's values, and not the user's.
_swapping = threading.RLock()


@contextmanager
def default_settings() -> Iterator[None]:
    """For building and tracing. A traced function no longer looks at them, so training steps need none of this."""
    with _swapping, ExitStack() as restore:
        for read, write, default in _SETTINGS:
            restore.callback(write, read())
            write(default)
        yield


@contextmanager
def unseeded_draws_allowed() -> Iterator[None]:
    """After `enable_op_determinism`, TensorFlow would refuse to load an export's `sample`."""
    with _swapping, ExitStack() as restore:
        if tf_config.is_op_determinism_enabled():
            tf_config.disable_op_determinism()
            restore.callback(tf_config.enable_op_determinism)
        yield
