"""Faster forms of three operations and their gradients. An export, and a run with `xla=false`, get the plain ones."""

import weakref
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import is_compiled_for_cpu, is_compiled_step, unfused
from tfq.nn.runtime.precision import in_bfloat16, rounds

# Multiplications. In a larger product, the transposition costs more than it saves.
_SMALL_PRODUCT = 256**3
# Narrower than this, a product leaves the vector registers half empty.
_NARROW = 16


def split(vector: Array, sizes: Sequence[int]) -> list[Array]:
    """`tf.split`, which outside XLA would copy every piece. A slice shares the vector's memory where it is aligned."""
    if not is_compiled_step():
        return tf.split(vector, sizes)

    def joined(*gradients: Array) -> Array:
        # Fused with its sources and shared among threads, this concatenation is 100 times slower.
        return tf.concat([unfused(each) for each in gradients], 0)

    @tf.custom_gradient
    def pieces(whole: Array) -> tuple[list[Array], Callable[..., Array]]:
        return [whole[start:end] for start, end in pairwise((0, *accumulate(sizes)))], joined

    return pieces(tf.convert_to_tensor(vector))


def product(x: Array, kernel: Array) -> Array:
    """`x @ kernel`. XLA's fast kernels take no transposed left side, so the gradient transposes ahead of them."""
    if rounds(kernel):
        return in_bfloat16(tf.matmul, x, kernel)
    if not is_compiled_for_cpu() or (x.shape[0] or _SMALL_PRODUCT) * kernel.shape.num_elements() >= _SMALL_PRODUCT:
        return tf.matmul(x, kernel)
    return _small_product(x, kernel)


@tf.custom_gradient
def _small_product(x: Array, kernel: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    # TensorFlow registers `gradients` for ever, and through a tensor it would keep the whole graph.
    operands: Any = weakref.ref(x), weakref.ref(kernel)

    def gradients(upstream: Array) -> tuple[Array, Array]:
        x, kernel = (operand() for operand in operands)
        if kernel.shape[1] < _NARROW:
            for_kernel = tf.transpose(unfused(unfused(tf.transpose(upstream)) @ x))
        else:
            for_kernel = unfused(tf.transpose(x)) @ upstream
        return tf.matmul(upstream, kernel, transpose_b=True), for_kernel

    return tf.matmul(x, kernel), gradients


def layer_norm(x: Array, scale: Array, offset: Array, epsilon: float) -> Array:
    """Normalises each row (Ba et al. 2016). Every sum is a product, which XLA on a CPU computes faster."""

    @tf.custom_gradient
    def normalised(x: Array, scale: Array, offset: Array) -> tuple[Array, Callable[[Array], tuple[Array, ...]]]:
        centred = x - _weighted_means(x, tf.ones_like(scale))
        inverse = tf.math.rsqrt(_weighted_means(centred * centred, tf.ones_like(scale)) + epsilon)
        unit = centred * inverse
        operands: Any = weakref.ref(unit), weakref.ref(inverse), weakref.ref(scale)

        def gradients(upstream: Array) -> tuple[Array, ...]:
            unit, inverse, scale = (operand() for operand in operands)
            along = upstream * unit
            for_unit = upstream * scale - _weighted_means(upstream, scale) - unit * _weighted_means(along, scale)
            return inverse * for_unit, _column_sums(along), _column_sums(upstream)

        return unit * scale + offset, gradients

    return normalised(x, scale, offset)


def _weighted_means(x: Array, weights: Array) -> Array:
    return x @ (weights / x.shape[1])[:, None]


def _column_sums(x: Array) -> Array:
    return (tf.ones((1, tf.shape(x)[0])) @ x)[0]
