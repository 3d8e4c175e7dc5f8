"""The tf.data pipeline from memory to the learner. One element is a whole block of minibatches."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfq.backend import tf


class Pipeline:
    """Yields what `draw` returns, drawn at the moment that it is asked for. Every draw must have the same shapes.

    Each tensor costs microseconds at every hop, so a block travels as one flat tensor for each dtype.
    """

    def __init__(self, draw: Callable[[], Any]) -> None:
        self._draw = draw
        self._failure: BaseException | None = None
        self._first: Any = draw()
        self._structure = tf.nest.map_structure(lambda _: None, self._first)
        arrays = [np.asarray(leaf) for leaf in tf.nest.flatten(self._first)]
        self._shapes = [array.shape for array in arrays]
        self._groups: dict[np.dtype, list[int]] = {}
        for index, array in enumerate(arrays):
            self._groups.setdefault(np.dtype("float32") if array.dtype.kind == "f" else array.dtype, []).append(index)
        self.signature = tuple(
            tf.TensorSpec([sum(arrays[index].size for index in members)], dtype)
            for dtype, members in self._groups.items()
        )
        self._iterator = self._iterate()

    def __next__(self) -> tuple[tf.Tensor, ...]:
        packed = next(self._iterator)
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
        return packed

    def unpack(self, packed: tuple[tf.Tensor, ...]) -> Any:
        """The block's own structure again. This runs inside the compiled step."""
        leaves = {}
        for flat, members in zip(packed, self._groups.values(), strict=True):
            pieces = tf.split(flat, [math.prod(self._shapes[index]) for index in members])
            leaves |= {
                index: tf.reshape(piece, self._shapes[index]) for index, piece in zip(members, pieces, strict=True)
            }
        return tf.nest.pack_sequence_as(self._structure, [leaves[index] for index in sorted(leaves)])

    def _draw_packed(self) -> list[np.ndarray]:
        try:
            block, self._first = self._draw() if self._first is None else self._first, None
            leaves = tf.nest.flatten(block)
            # Always new arrays: tf.data may keep the memory that it is handed.
            return [
                np.concatenate([leaves[index] for index in members], axis=None, dtype=dtype)
                for dtype, members in self._groups.items()
            ]
        except BaseException as error:
            # tf.data would bury the error in an UnknownError, so `__next__` raises it as it is.
            self._failure = error
            return [np.zeros(spec.shape, dtype) for spec, dtype in zip(self.signature, self._groups, strict=True)]

    def _iterate(self) -> Iterator[tuple[tf.Tensor, ...]]:
        dtypes = [spec.dtype for spec in self.signature]
        fetch = tf.function(lambda _: tf.numpy_function(self._draw_packed, [], dtypes), autograph=False)
        # The raw operation does not keep its function alive.
        self._fetch = fetch.get_concrete_function(tf.TensorSpec([], tf.int32))
        # This is `Dataset.map`, but run on the caller's thread, which saves two thread wake-ups for each block.
        mapped = tf.raw_ops.MapDataset(
            input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.from_tensors(0).repeat()),
            other_arguments=[],
            f=self._fetch,
            output_types=dtypes,
            output_shapes=[spec.shape for spec in self.signature],
            use_inter_op_parallelism=False,
        )
        options = tf.data.Options()
        # Autotuning reads ahead, which would draw from stale priorities and spoil the seeds.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        return iter(tf.data.experimental.from_variant(mapped, self.signature).with_options(options))
