"""Keras and TensorFlow as they are when nobody has changed a global setting.

An environment or a script may change them for models of its own, and a run must not depend on that.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.internals import default_dtype_policy, numpy_behaviour_off, op_determinism_off

Setting = tuple[Callable[[], Any], Callable[[Any], Any], Any]
"""How to read it, how to write it, and its default."""

_SETTINGS: list[Setting] = [
    (keras.config.floatx, keras.config.set_floatx, "float32"),
    (keras.config.epsilon, keras.config.set_epsilon, 1e-7),
    (keras.config.image_data_format, keras.config.set_image_data_format, "channels_last"),
    (tf.config.functions_run_eagerly, tf.config.run_functions_eagerly, False),
]
# Two threads that overlapped would put back each other's values, and not the user's.
_swapping = threading.RLock()


@contextmanager
def default_settings() -> Iterator[None]:
    """For building and tracing. A traced function no longer looks at them, so training steps need none of this."""
    with _swapping, default_dtype_policy(), numpy_behaviour_off(), ExitStack() as restore:
        for read, write, default in _SETTINGS:
            restore.callback(write, read())
            write(default)
        yield


@contextmanager
def unseeded_draws_allowed() -> Iterator[None]:
    """After `enable_op_determinism`, TensorFlow would refuse to load an export's `sample`."""
    with _swapping, op_determinism_off():
        yield
