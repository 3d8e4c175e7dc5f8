"""The one place that imports TensorFlow and Keras, so that they start quietly."""

import gc
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tfq.errors import UsageError

__all__ = [
    "config_pb2",
    "has_gpu",
    "hparams_summary",
    "keras",
    "optimization_barrier",
    "quiet_absl",
    "tf",
    "use_threads",
]


@contextmanager
def _native_stderr_held_back() -> Iterator[None]:
    """TensorFlow's first messages are printed before it reads its log level. They are shown only on failure."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """The import makes 670,000 objects that never die, and would scan them again and again.

    `gc.freeze` would save more, but it would also keep the caller's objects, such as an emulator, for ever.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


os.environ.setdefault("KERAS_BACKEND", "tensorflow")
if platform.machine() == "x86_64":
    # TensorFlow chooses oneDNN only where there is AVX-512, but its convolutions are faster with AVX2 as well.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
with _native_stderr_held_back(), _garbage_collection_paused():
    import keras
    import tensorflow as tf
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb as hparams_summary
    from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier as optimization_barrier
    from tensorflow.core.protobuf import config_pb2

    tf.config.list_physical_devices()

if keras.backend.backend() != "tensorflow":
    raise UsageError(f"tfq needs Keras on TensorFlow, not on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
    tf.get_logger().setLevel(logging.ERROR)


@contextmanager
def quiet_absl() -> Iterator[None]:
    """Saving warns that dotted input names are changed, which they are not, and would configure the root logger."""
    absl, placeholder = logging.getLogger("absl"), logging.NullHandler()
    level = absl.level
    absl.setLevel(logging.ERROR)
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        absl.setLevel(level)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def use_threads(count: int) -> bool:
    """Sets the threads within and across operations. False if TensorFlow has already started with another number."""
    try:
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(count)
    except RuntimeError:
        return False
    return True
