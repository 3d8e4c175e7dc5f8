"""Running a network on NumPy inputs, by the fastest way that its layers allow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfq.nn.backend import tf
from tfq.nn.compiling import Xla, compiled
from tfq.nn.lowering import lower
from tfq.nn.network import Arrays, Network
from tfq.nn.sharing import FlatCall


class Acting:
    """`weights` is a NumPy copy of the network's, and `to_inputs` makes its inputs from the raw arguments of a call."""

    def __init__(self, network: Network, weights: np.ndarray, to_inputs: Callable[..., Arrays], xla: Xla) -> None:
        self._network, self._weights, self._to_inputs = network, weights, to_inputs
        outputs = sorted(set(network.model.output) - {"value"})
        self._plain = lower(network, network.split(weights), outputs)
        self._noisy_values = network.split(weights.copy()) if network.noise.size else []
        self._noisy = lower(network, self._noisy_values, outputs) if network.noise.size else None
        self._xla, self._is_network_stale = xla, False
        self._by_shapes: dict[tuple[Any, ...], tuple[FlatCall, Any]] = {}

    def __call__(self, raw: tuple[Any, ...], draws: np.ndarray | None) -> Arrays:
        if draws is None and self._plain:
            return self._plain(self._to_inputs(*raw))
        if self._noisy:
            for view, value in zip(self._noisy_values, self._network.split(self._weights, draws), strict=True):
                view[:] = value
            return self._noisy(self._to_inputs(*raw))
        return self._in_graph((raw, draws))

    def follow(self, weights: np.ndarray) -> None:
        """Most networks never act in a graph, so the variable is only written when it is needed."""
        self._weights[:], self._is_network_stale = weights, True

    def _in_graph(self, arguments: tuple[Any, ...]) -> Arrays:
        if self._is_network_stale:
            self._network.weights.assign(self._weights)
            self._is_network_stale = False
        leaves = [None if leaf is None else np.asarray(leaf) for leaf in tf.nest.flatten(arguments)]
        shapes = tuple(None if leaf is None else (leaf.shape, leaf.dtype) for leaf in leaves)
        if shapes not in self._by_shapes:

            def forward(*tensors: tf.Tensor) -> Arrays:
                given = iter(tensors)
                raw, draws = tf.nest.pack_sequence_as(arguments, [shape and next(given) for shape in shapes])
                return self._network(self._to_inputs(*raw), draws)

            specs = [tf.TensorSpec(*shape) for shape in shapes if shape]
            self._by_shapes[shapes] = compiled(forward, self._xla, *specs)
        call, structure = self._by_shapes[shapes]
        outputs = call([tf.convert_to_tensor(leaf, leaf.dtype) for leaf in leaves if leaf is not None])
        return tf.nest.pack_sequence_as(structure, [output.numpy() for output in outputs])
