"""A NumPy function derived from a Keras model's layers. For a small network it is ten times faster than a TF call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfq.nn.batch_renorm import BatchRenorm, renormalised
from tfq.nn.encoders import SpareRow, WithoutSpareRow
from tfq.nn.layers import (
    Conv2D,
    Dense,
    Embedding,
    LayerNormalization,
    LearnedConstant,
    Portable,
    StateDependentSpread,
    slightly_leaky_relu,
    state_dependent_spread,
)
from tfq.nn.network import Arrays, Network
from tfq.nn.recurrent import RecurrentCore
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.compile import Xla, compiled
from tfq.nn.runtime.function_cache import FlatCall

Weights = dict[int, np.ndarray]
Operation = Callable[..., Any]

# NumPy converts a Python number on every call.
_ZERO = np.zeros((), np.float32)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


_ACTIVATIONS: dict[Any, Operation] = {
    keras.activations.linear: lambda x: x,
    keras.activations.relu: lambda x: np.maximum(x, _ZERO),
    keras.activations.tanh: np.tanh,
    keras.activations.sigmoid: _sigmoid,
    keras.activations.silu: lambda x: x * _sigmoid(x),
    keras.activations.elu: lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    keras.activations.leaky_relu: lambda x: np.maximum(x, 0.2 * x),
    slightly_leaky_relu: lambda x: np.maximum(x, 0.01 * x),
}


def lower(network: Network, values: Sequence[np.ndarray], outputs: Sequence[str]) -> Callable[[Arrays], Arrays] | None:
    """Computes only the named outputs, from what `values` hold at the time. None if a layer has no NumPy form here."""
    model = network.model
    views = {id(part): view for part, view in zip(network.parts, values, strict=True)}
    needed = {id(model.output[name]) for name in outputs}
    steps: list[tuple[Operation, list[int], list[int]]] = []
    for layer in reversed(model.operations):
        if isinstance(layer, keras.layers.InputLayer):
            continue
        # A nested model's `input` and `output` are its inner ones, so they cannot be followed.
        if isinstance(layer, keras.Model):
            return None
        results = [id(tensor) for tensor in keras.tree.flatten(layer.output)]
        if needed.intersection(results):
            if (operation := _operation(layer, views)) is None:
                return None
            arguments = [id(tensor) for tensor in keras.tree.flatten(layer.input)]
            needed.update(arguments)
            steps.insert(0, (operation, arguments, results))
    sources = {name: id(tensor) for name, tensor in model.input.items()}
    # A layer tells only of its first call, which may have been in another model.
    if not needed <= {*sources.values(), *(result for _, _, results in steps for result in results)}:
        return None
    sinks = {name: id(model.output[name]) for name in outputs}

    def forward(inputs: Arrays) -> Arrays:
        values = {sources[name]: value for name, value in inputs.items()}
        for operation, arguments, results in steps:
            if len(arguments) == len(results) == 1:
                values[results[0]] = operation(values[arguments[0]])
            else:
                result = operation(*(values[argument] for argument in arguments))
                values.update(zip(results, result if len(results) > 1 else [result], strict=True))
        return {name: values[sink] for name, sink in sinks.items()}

    return forward


def _operation(layer: Any, views: Weights) -> Operation | None:
    # Exact types only: a subclass may compute something else.
    kind, layers = type(layer), keras.layers
    if (
        kind in (Dense, layers.Dense)
        and layer.use_bias
        and len(layer.weights) == 2
        and layer.activation in _ACTIVATIONS
    ):
        kernel, bias, activation = views[id(layer.kernel)], views[id(layer.bias)], _ACTIVATIONS[layer.activation]
        if kernel.ndim == 3:
            # Each row has weights of its own.
            return lambda x: activation((x[:, None] @ kernel)[:, 0] + bias)
        # With the same rank as a row, the bias needs no broadcasting for a single environment.
        bias = bias[None]
        if len(layer.input.shape) == 3:
            # On more than two axes, `dot` would not use BLAS.
            return lambda x: activation(x.reshape(-1, x.shape[2]).dot(kernel) + bias).reshape(*x.shape[:2], -1)
        if layer.activation is keras.activations.linear:
            return lambda x: x.dot(kernel) + bias
        return lambda x: activation(x.dot(kernel) + bias)
    if kind in (Conv2D, layers.Conv2D) and _is_plain_convolution(layer):
        kernel, bias, activation = views[id(layer.kernel)], views[id(layer.bias)], _ACTIVATIONS[layer.activation]
        return lambda x: activation(_convolve(x, kernel, layer.strides) + bias)
    if kind in (SpareRow, WithoutSpareRow):
        return lambda x, *_: x
    if kind is layers.Activation:
        return _ACTIVATIONS.get(layer.activation)
    if is_plain_layer_norm(layer):
        return _layer_norm(
            views[id(layer.gamma)][None], views[id(layer.beta)][None], np.array(layer.epsilon, np.float32)
        )
    if kind is layers.Flatten and layer.data_format == "channels_last":
        return lambda x: x.reshape(len(x), -1)
    if kind is layers.Concatenate and layer.axis == -1:
        return lambda *parts: np.concatenate(parts, -1)
    if kind is layers.Reshape:
        return lambda x: x.reshape(len(x), *layer.target_shape)
    if isinstance(layer, Portable):
        return functools.partial(kind.call, layer)
    if kind is Embedding:
        return lambda codes: views[id(layer.table)][codes.astype(np.intp)].reshape(len(codes), -1)
    if kind is LearnedConstant:
        return lambda x: np.zeros((len(x), 1), np.float32) + views[id(layer.constant)]
    if kind is StateDependentSpread:
        return lambda x: state_dependent_spread(x, views[id(layer.log_scales)])
    if kind is BatchRenorm:
        parts = [views[id(part)] for part in (layer.mean, layer.variance, layer.scale, layer.offset)]
        return lambda x: renormalised(x, *parts)
    if kind is RecurrentCore:
        cell = _lstm if isinstance(layer.cell, layers.LSTMCell) else _gru
        weights = [views[id(part)] for part in (layer.cell.kernel, layer.cell.recurrent_kernel, layer.cell.bias)]
        return lambda x, state, first: cell(x, state * ~first[0, :, None], *weights)
    return None


def is_plain_layer_norm(layer: Any) -> bool:
    is_one = type(layer) in (LayerNormalization, keras.layers.LayerNormalization)
    return is_one and list(layer.axis) == [len(layer.input.shape) - 1] and layer.center and layer.scale


def _is_plain_convolution(layer: Any) -> bool:
    form = layer.padding, layer.data_format, layer.dilation_rate, layer.groups, layer.use_bias, len(layer.weights)
    return form == ("valid", "channels_last", (1, 1), 1, True, 2) and layer.activation in _ACTIVATIONS


def _convolve(images: np.ndarray, kernel: np.ndarray, strides: tuple[int, int]) -> np.ndarray:
    """Every patch becomes a row of one matrix product."""
    images, (height, width, channels, filters) = np.ascontiguousarray(images), kernel.shape
    per_image, per_line, per_pixel, per_channel = images.strides
    grid = len(images), (images.shape[1] - height) // strides[0] + 1, (images.shape[2] - width) // strides[1] + 1
    steps = per_image, strides[0] * per_line, strides[1] * per_pixel, per_line, per_channel
    patches = np.ndarray((*grid, height, width * channels), images.dtype, images, strides=steps)
    return patches.reshape(-1, kernel.size // filters).dot(kernel.reshape(-1, filters)).reshape(*grid, filters)


def _layer_norm(scale: np.ndarray, offset: np.ndarray, epsilon: np.ndarray) -> Operation:
    # For a few rows, a product is faster than a sum.
    mean = np.full((scale.size, 1), 1 / scale.size, np.float32)

    def normalised(x: np.ndarray) -> np.ndarray:
        centred = x - x.dot(mean)
        return centred / np.sqrt((centred * centred).dot(mean) + epsilon) * scale + offset

    return normalised


def _lstm(x: Any, state: Any, kernel: Any, recurrent: Any, bias: Any) -> tuple[np.ndarray, np.ndarray]:
    n = len(recurrent)
    z = x @ kernel + state[:, :n] @ recurrent + bias
    gates = _sigmoid(z)
    memory = gates[:, n : 2 * n] * state[:, n:] + gates[:, :n] * np.tanh(z[:, 2 * n : 3 * n])
    output = gates[:, 3 * n :] * np.tanh(memory)
    return output, np.concatenate([output, memory], 1)


def _gru(x: Any, state: Any, kernel: Any, recurrent: Any, bias: Any) -> tuple[np.ndarray, np.ndarray]:
    n = len(recurrent)
    from_x, from_state = x @ kernel + bias[0], state @ recurrent + bias[1]
    gates = _sigmoid(from_x[:, : 2 * n] + from_state[:, : 2 * n])
    candidate = np.tanh(from_x[:, 2 * n :] + gates[:, n:] * from_state[:, 2 * n :])
    output = gates[:, :n] * state + (1 - gates[:, :n]) * candidate
    return output, output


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
