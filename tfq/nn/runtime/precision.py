"""bfloat16 for the large products and convolutions of an update. Weights, sums and all else stay float32."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf

_is_rounding = ContextVar("is_rounding", default=False)

# In a narrower layer, converting costs more than it saves. That spares the outputs too, whose last digits decide.
NARROWEST = 128


@contextmanager
def tracing_in(precision: str) -> Iterator[None]:
    token = _is_rounding.set(precision == "bfloat16")
    try:
        yield
    finally:
        _is_rounding.reset(token)


def rounds(kernel: Array) -> bool:
    """It goes by the kernel alone, so that two passes over batches of different sizes agree."""
    return _is_rounding.get() and (len(kernel.shape) > 2 or min(kernel.shape) >= NARROWEST)


def in_bfloat16(operation: Callable[[Array, Array], Array], x: Array, kernel: Array) -> Array:
    return tf.cast(operation(tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)), tf.float32)
