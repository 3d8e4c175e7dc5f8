"""The one place that imports TensorFlow and Keras, so that they start quietly."""

import gc
import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec

from tfq.utils.errors import UsageError
from tfq.utils.machine import machine_cores
from tfq.utils.stderr import native_stderr_held_back

__all__ = ["has_gpu", "hparams", "keras", "quiet_logger", "session_config", "tf", "use_device", "use_threads"]


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """The import makes 670,000 objects that never die, and would scan them again and again.

    Leaving them frozen would save more, but it would also keep the caller's objects, such as an emulator, for ever.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # This puts them straight into the oldest generation, which saves the two scans on the way there.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


if find_spec("tensorflow") is None:
    raise UsageError("This needs TensorFlow, which is not installed. Without it, tfq plays ONNX and LiteRT exports.")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")
# TensorFlow would reserve nearly all of a GPU's memory, and leave none for a second run.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
if platform.machine() == "x86_64":
    # TensorFlow chooses oneDNN only where there is AVX-512, but its convolutions are faster with AVX2 as well.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# TensorFlow's first messages are printed before it reads its log level.
_is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
with native_stderr_held_back() if _is_quiet else nullcontext(), _garbage_collection_paused():
    import keras
    import tensorflow as tf
    from tensorboard.plugins.hparams import api as hparams

    tf.config.list_physical_devices()

if keras.backend.backend() != "tensorflow":
    raise UsageError(f"tfq needs Keras on TensorFlow, not on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
if _is_quiet:
    tf.get_logger().setLevel(logging.ERROR)


@contextmanager
def quiet_logger(name: str, level: int = logging.ERROR) -> Iterator[None]:
    """Saving warns that dotted input names are changed, which they are not, and would configure the root logger."""
    logger, placeholder = logging.getLogger(name), logging.NullHandler()
    before = logger.level
    logger.setLevel(level)
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        logger.setLevel(before)


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def use_device(device: str) -> None:
    """TensorFlow takes a GPU if it sees one, and what it sees is fixed for the process once it has started."""
    if device == "gpu" and not has_gpu():
        hidden = tf.config.list_physical_devices("GPU")
        cause = "an earlier device=cpu or tf.config hid this process's GPU" if hidden else "TensorFlow finds no GPU"
        raise UsageError(f"device=gpu, but {cause}. Use device=auto or device=cpu to train on the CPU.")
    if device == "cpu" and has_gpu():
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:
            raise UsageError(
                "device=cpu, but TensorFlow has already started on a GPU in this process. Train in a new one."
            ) from None


# The threads within operations are one pool for the process, whose size the first session or eager operation decides.
_threads_of_first_session: int | None = None


def use_threads(count: int) -> int:
    """Asks for this many threads within and across operations. Returns how many an operation really gets."""
    with suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(count)
    asked = _threads_of_first_session
    if asked is None:
        asked = tf.config.threading.get_intra_op_parallelism_threads()
    return asked or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or machine_cores()


def session_config(threads: int, has_started: bool) -> tf.compat.v1.ConfigProto:
    """For a session that is about to start. 0 threads are all the cores. `has_started` is about eager execution."""
    global _threads_of_first_session
    if _threads_of_first_session is None and not has_started:
        _threads_of_first_session = threads
    # -1 runs the operations on the caller's thread. Waking another one takes longer than a small network does.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=threads)
    config.gpu_options.allow_growth = True
    if not has_gpu():
        # A session does not know what tf.config has hidden.
        config.device_count["GPU"] = 0
    return config
