"""The tf.data pipeline from memory to the learner. One element is a whole block of minibatches."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import Xla, compiled
from tfq.nn.runtime.global_settings import default_settings
from tfq.nn.runtime.internals import FlatCall
from tfq.utils.errors import RunError

_FLOAT, _LONG, _SMALL, _PIXELS = map(np.dtype, ("float32", "int64", "int32", "uint8"))
# TensorFlow's kernels need this of a tensor's address.
_ALIGNMENT = 64


class _Packing:
    """Each tensor costs tens of microseconds at every hop, so a block travels as one tensor of 32-bit words.

    Only uint8 pixels get a second tensor, since widening them would cost more.
    """

    def __init__(self, example: Any) -> None:
        self._structure = tf.nest.map_structure(lambda _: None, example)
        arrays = [np.asarray(leaf) for leaf in tf.nest.flatten(example)]
        self._layout = [
            (array.shape, array.size, _FLOAT if array.dtype.kind == "f" else array.dtype) for array in arrays
        ]
        self._groups: dict[np.dtype, list[int]] = {}
        for index, (_, _, dtype) in enumerate(self._layout):
            self._groups.setdefault(dtype if dtype in (_FLOAT, _LONG, _PIXELS) else _SMALL, []).append(index)
        sizes = {dtype: sum(arrays[index].size for index in members) for dtype, members in self._groups.items()}
        words = {dtype: size * dtype.itemsize // 4 for dtype, size in sizes.items() if dtype != _PIXELS}
        self.packed = [_aligned(sum(words.values()), _SMALL)]
        pieces = np.split(self.packed[0], np.cumsum([*words.values()])[:-1])
        self._places = {dtype: piece.view(dtype) for dtype, piece in zip(words, pieces, strict=True)}
        if _PIXELS in sizes:
            self._places[_PIXELS] = _aligned(sizes[_PIXELS], _PIXELS)
            self.packed.append(self._places[_PIXELS])

    def pack(self, block: Any) -> None:
        """Overwrites `packed`."""
        leaves = tf.nest.flatten(block)
        for dtype, members in self._groups.items():
            np.concatenate([leaves[index] for index in members], axis=None, out=self._places[dtype])

    def unpack(self, element: tuple[tf.Tensor, ...]) -> Any:
        leaves, start, packed = {}, 0, [tf.reshape(each, [-1]) for each in element]
        for dtype, members in self._groups.items():
            sizes = [self._layout[index][1] for index in members]
            if dtype == _PIXELS:
                flat = packed[1]
            else:
                words = packed[0][start : (start := start + sum(sizes) * dtype.itemsize // 4)]
                flat = tf.bitcast(tf.reshape(words, (-1, 2)) if dtype == _LONG else words, dtype)
            for index, piece in zip(members, tf.split(flat, sizes), strict=True):
                shape, _, original = self._layout[index]
                leaves[index] = tf.cast(tf.reshape(piece, shape), original)
        return tf.nest.pack_sequence_as(self._structure, [leaves[index] for index in sorted(leaves)])


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    memory = np.zeros(size * dtype.itemsize + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][: size * dtype.itemsize].view(dtype)


class Pipeline:
    """Yields what `draw` returns, drawn at the moment that it is asked for. Every draw must have the same shapes.

    The dataset reads memory that it shares with NumPy. A call back into Python would take over twice as long.
    """

    def __init__(self, draw: Callable[[], Any]) -> None:
        self._draw, self._drawn = draw, [draw()]
        self._packing = _Packing(self._drawn[0])
        self._signature = [tf.TensorSpec((1, len(array)), array.dtype) for array in self._packing.packed]
        self._next = self._iterate()
        self._taken: list[tf.Tensor] = []
        self._require_fresh_copies()

    def __next__(self) -> list[tf.Tensor]:
        self.fill()
        return self.take()

    def fill(self) -> None:
        """Draws the next element."""
        block = self._drawn.pop() if self._drawn else self._draw()
        # Reading the last element waits until tf.data has copied it, which it may be doing in the background.
        for each in self._taken:
            np.asarray(each)
        self._packing.pack(block)

    def take(self) -> list[tf.Tensor]:
        """Returns what `fill` has drawn. In the background, that spares Python the wait for tf.data."""
        self._taken = self._next()
        return self._taken

    def compile(self, step: Callable[[Any], tf.Tensor], xla: Xla) -> FlatCall:
        """`step` takes a block in its own structure. The result takes an element from here, and never retraces."""
        return compiled(lambda *element: step(self._packing.unpack(element)), xla, *self._signature)[0]

    @default_settings()
    def _iterate(self) -> Callable[[], list[tf.Tensor]]:
        element = {
            "output_types": [spec.dtype for spec in self._signature],
            "output_shapes": [spec.shape.as_list() for spec in self._signature],
        }
        options = tf.data.Options()
        # Reading ahead would repeat a block, and a rewritten dataset may hold a copy of the shared memory.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        with tf.device("CPU"):
            shared = tuple(tf.experimental.dlpack.from_dlpack(array.__dlpack__()) for array in self._packing.packed)
            # Batching copies, so a block that is running stays as it is while the next one is packed.
            dataset = tf.data.Dataset.from_tensors(shared).repeat().batch(1, drop_remainder=True).with_options(options)
            # This is `iter(dataset)`, whose `next` spends half of its time in Python, on structure and executors.
            iterator = tf.raw_ops.AnonymousIteratorV3(**element)
            tf.raw_ops.MakeIterator(dataset=tf.data.experimental.to_variant(dataset), iterator=iterator)
        return functools.partial(tf.raw_ops.IteratorGetNext, iterator=iterator, **element)

    def _require_fresh_copies(self) -> None:
        """TensorFlow does not promise when it copies. Too early or too late, training would go wrong in silence."""
        elements = []
        for mark in (1, 2):
            for array in self._packing.packed:
                array.fill(mark)
            elements.append(self._next())
        if not all((np.asarray(each) == mark).all() for mark, element in enumerate(elements, 1) for each in element):
            raise RunError(f"tf.data in TensorFlow {tf.__version__} does not deliver blocks as tfq hands them over.")
