"""From features to one vector for each row."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tfq.envs.constructor_errors import misfit
from tfq.envs.imports import import_callable
from tfq.nn.feature import Feature
from tfq.nn.layers import Conv2D, Dense, Embedding
from tfq.nn.preprocessing import Features
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import keras, tf
from tfq.nn.runtime.global_settings import default_settings
from tfq.nn.runtime.layer_copies import copy_of
from tfq.utils.errors import UsageError
from tfq.utils.references import is_users_code

Symbol = Any
"""A symbolic Keras tensor."""
Shape = tuple[int | None, ...]

# Filters, kernel size and stride of each convolution, then the width of the dense layer.
_CONVOLUTIONS = {
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
    "small": ([(16, 8, 4), (32, 4, 2)], 256),
    "tiny": ([(16, 6, 6), (32, 4, 2)], 256),
    "grid": ([(16, 3, 1), (32, 3, 2)], 128),
}
_SMALLEST_SIDE = {"nature": 36, "small": 20, "tiny": 24, "grid": 5, "impala": 5}
# More cells than this would make the dense layer of `auto` larger than a million or two weights.
_MOST_CELLS = 256
_USERS_ENCODER = "encoder"
_wants_spare_rows = ContextVar("wants_spare_rows", default=True)


def feature_inputs(features: Features) -> dict[str, Symbol]:
    return {name: keras.Input(shape, name=name) for name, shape in features.shapes.items()}


@contextmanager
def without_spare_rows() -> Iterator[None]:
    """For tracing a graph that will run in another runtime."""
    token = _wants_spare_rows.set(False)
    try:
        yield
    finally:
        _wants_spare_rows.reset(token)


def _needs_spare_row(x: Array) -> bool:
    return (x.shape[0] or 1) == 1 and _wants_spare_rows.get()


class SpareRow(keras.layers.Layer):
    """Gives a lone row a companion. With AVX2, oneDNN convolves one image 200 times slower than two."""

    def call(self, x: Array) -> Array:
        if not _needs_spare_row(x):
            return x
        return tf.concat([x, x[: tf.maximum(0, 2 - tf.shape(x)[0])]], 0)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape


class WithoutSpareRow(keras.layers.Layer):
    def call(self, x: Array, original: Array) -> Array:
        return x[: tf.shape(original)[0]] if _needs_spare_row(original) else x

    def compute_output_shape(self, x_shape: Shape, original_shape: Shape) -> Shape:
        return x_shape


def encode(inputs: dict[str, Symbol], features: Features, encoder: str) -> Symbol:
    if not features.has_images:
        return _encode(inputs, features, encoder)
    padded = {name: SpareRow(name=f"{name}_padded")(inputs[name]) for name in features.by_input}
    return WithoutSpareRow(name="unpadded")(_encode(padded, features, encoder), inputs["feature_0"])


def _encode(inputs: dict[str, Symbol], features: Features, encoder: str) -> Symbol:
    if is_users_code(encoder):
        # Again, so that what the user's code sets for its own layers does not reach ours.
        with default_settings():
            encoded = _apply_users_encoder(inputs, features, encoder)
        return _flat(encoded, "encoded")
    if encoder in _SMALLEST_SIDE and not features.has_images:
        raise UsageError(f"encoder={encoder} is for images, and the observation holds none. Use encoder=auto.")
    parts = [_as_vector(inputs[name], feature, encoder, name) for name, feature in features.by_input.items()]
    return parts[0] if len(parts) == 1 else keras.layers.Concatenate(name="encoded")(parts)


def _as_vector(x: Symbol, feature: Feature, encoder: str, name: str) -> Symbol:
    if feature.leaf.embedding:
        return Embedding(feature.leaf.sizes[0], feature.leaf.embedding, embedding_of(name))(x)
    return _convolve(x, encoder, name) if feature.is_image else _flat(x, f"{name}_flat")


def embedding_of(name: str) -> str:
    """Names the layer that embeds an input of the network."""
    return f"{name}_embedding"


def _flat(x: Symbol, name: str) -> Symbol:
    return x if len(x.shape) == 2 else keras.layers.Flatten(name=name)(x)


def _convolve(image: Symbol, encoder: str, name: str) -> Symbol:
    side, is_auto = min(image.shape[1:3]), encoder == "auto"
    if is_auto:
        encoder = "small" if side >= _SMALLEST_SIDE["nature"] else "grid"
    if side < _SMALLEST_SIDE[encoder]:
        raise UsageError(
            f"An image of {image.shape[1]}x{image.shape[2]} is too small for these convolutions, which need "
            f"{_SMALLEST_SIDE[encoder]} on each side. Use encoder=auto or encoder=mlp."
        )
    names = (f"{name}_conv_{index}" for index in itertools.count())

    def convolution(x: Symbol, *shape: int, padding: str = "valid", activation: str | None = "relu") -> Symbol:
        options = {"padding": padding, "activation": activation, "data_format": "channels_last"}
        return Conv2D(*shape, **options, name=next(names))(x)

    if encoder == "impala":
        image, width = _residual_stacks(image, functools.partial(convolution, padding="same", activation=None)), 256
    else:
        shapes, width = _CONVOLUTIONS[encoder]
        for shape in shapes:
            image = convolution(image, *shape)
    while is_auto and image.shape[1] * image.shape[2] > _MOST_CELLS:
        image = convolution(image, 32, 3, 2, padding="same")
    return Dense(width, activation="relu", name=f"{name}_dense")(_flat(image, f"{name}_flat"))


def _residual_stacks(x: Symbol, convolution: Callable[..., Symbol]) -> Symbol:
    """The large network of IMPALA (Espeholt et al. 2018, figure 3)."""
    relu = keras.ops.relu
    for filters in (16, 32, 32):
        x = keras.layers.MaxPooling2D(3, 2, "same", data_format="channels_last")(convolution(x, filters, 3))
        for _ in range(2):
            x = x + convolution(relu(convolution(relu(x), filters, 3)), filters, 3)
    return relu(x)


def users_encoder(model: keras.Model) -> keras.Layer | None:
    return next((layer for layer in model.layers if layer.name == _USERS_ENCODER), None)


def _apply_users_encoder(inputs: dict[str, Symbol], features: Features, reference: str) -> Symbol:
    layer = _users_layer(reference)
    layer.name = _USERS_ENCODER
    by_name = {feature.leaf.name: inputs[name] for name, feature in features.by_input.items()}
    try:
        encoded = layer(_as_it_takes(by_name, layer))
    except ValueError as error:
        given = ", ".join(f"{name!r} of shape {x.shape[1:]}" for name, x in by_name.items())
        raise UsageError(f"The encoder {reference} does not fit its input, which is {given}. {error}") from error
    if not isinstance(encoded, keras.KerasTensor):
        raise UsageError(f"The encoder {reference} must give one tensor, not a {type(encoded).__name__}.")
    return encoded


def _users_layer(reference: str) -> keras.Layer:
    found = import_callable(reference)
    if isinstance(found, keras.Layer):
        return copy_of(found, f"The encoder {reference}", "Pass a function that builds a new one on each call.")
    if reason := misfit(found):
        raise UsageError(f"The encoder {reference} is called without arguments, but {reason.partition('. Give')[0]}.")
    if not isinstance(layer := found(), keras.Layer):
        raise UsageError(f"The encoder {reference} must return a Keras layer, not a {type(layer).__name__}.")
    return layer


def _as_it_takes(by_name: dict[str, Symbol], layer: keras.Layer) -> Any:
    """Keras would match several inputs by their order, which swaps two of one shape without a word."""
    declared = layer.input if isinstance(layer, keras.Function) else None
    if len(by_name) == 1 and not isinstance(declared, dict):
        return next(iter(by_name.values()))
    if declared is None:
        return by_name
    names = list(declared) if isinstance(declared, dict) else [each.name for each in layer.inputs]
    if not set(names) <= set(by_name) or (len(names) < len(by_name) and not isinstance(declared, dict)):
        raise ValueError(f"It needs a keras.Input of each of these names, and has {', '.join(map(repr, names))}.")
    return by_name if isinstance(declared, dict) else type(declared)(by_name[name] for name in names)
