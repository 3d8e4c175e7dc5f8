"""The tf.data pipeline from memory to the learner. One element is a whole block of minibatches."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.nn.backend import tf
from tfq.nn.compiling import Xla, compiled
from tfq.nn.defaults import default_settings
from tfq.nn.internals import FlatCall

_FLOAT, _LONG, _SMALL, _PIXELS = map(np.dtype, ("float32", "int64", "int32", "uint8"))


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

    def pack(self, block: Any) -> list[np.ndarray]:
        """Always new arrays: tf.data may keep the memory that it is handed."""
        leaves = tf.nest.flatten(block)
        words, pixels = [], []
        for dtype, members in self._groups.items():
            flat = np.concatenate([leaves[index] for index in members], axis=None, dtype=dtype)
            pixels.append(flat) if dtype == _PIXELS else words.append(flat.view(_SMALL))
        return [np.concatenate(words), *pixels]

    def unpack(self, packed: tuple[tf.Tensor, ...]) -> Any:
        leaves, start = {}, 0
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


class Pipeline:
    """Yields what `draw` returns, drawn at the moment that it is asked for. Every draw must have the same shapes."""

    def __init__(self, draw: Callable[[], Any]) -> None:
        self._draw = draw
        self._failure: BaseException | None = None
        block = draw()
        self._packing = _Packing(block)
        self._first: list[np.ndarray] | None = self._packing.pack(block)
        self._signature = tuple(tf.TensorSpec(array.shape, array.dtype) for array in self._first)
        self._next = self._iterate()

    def __next__(self) -> list[tf.Tensor]:
        packed = self._next()
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        return packed

    def compile(self, step: Callable[[Any], tf.Tensor], xla: Xla) -> FlatCall:
        """`step` takes a block in its own structure. The result takes an element from here, and never retraces."""
        return compiled(lambda *packed: step(self._packing.unpack(packed)), xla, *self._signature)[0]

    def _draw_packed(self) -> list[np.ndarray]:
        try:
            packed, self._first = self._first or self._packing.pack(self._draw()), None
        except BaseException as error:
            # tf.data would bury the error in an UnknownError, so `__next__` raises it as it is.
            self._failure = error
            return [np.zeros(spec.shape, spec.dtype.as_numpy_dtype) for spec in self._signature]
        return packed

    @default_settings()
    def _iterate(self) -> Callable[[], list[tf.Tensor]]:
        dtypes = [spec.dtype for spec in self._signature]
        element = {"output_types": dtypes, "output_shapes": [spec.shape.as_list() for spec in self._signature]}
        fetch = tf.function(lambda _: tf.numpy_function(self._draw_packed, [], dtypes), autograph=False)
        # The raw operation does not keep its function alive.
        self._fetch = fetch.get_concrete_function(tf.TensorSpec([], tf.int32))
        # This is `Dataset.map`, but run on the caller's thread, which saves two thread wake-ups for each block.
        mapped = tf.raw_ops.MapDataset(
            input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(0).repeat()),
            other_arguments=[],
            f=self._fetch,
            use_inter_op_parallelism=False,
            **element,
        )
        options = tf.data.Options()
        # Autotuning reads ahead, which would draw from stale priorities and spoil the seeds.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        dataset = tf.data.experimental.from_variant(mapped, self._signature).with_options(options)
        # This is `iter(dataset)`, whose `next` spends a third of its time in Python, on structure and executors.
        with tf.device("CPU"):
            iterator = tf.raw_ops.AnonymousIteratorV3(**element)
            tf.raw_ops.MakeIterator(dataset=tf.data.experimental.to_variant(dataset), iterator=iterator)
        return functools.partial(tf.raw_ops.IteratorGetNext, iterator=iterator, **element)
