"""From features to one vector for each row."""

from typing import Any

from tfq.backend import keras
from tfq.envs.imports import import_callable
from tfq.errors import UsageError
from tfq.networks.features import Features

Symbol = Any
"""A symbolic Keras tensor."""

# Filters, kernel size and stride of each convolution, then the width of the dense layer.
_CONVOLUTIONS = {
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
    "small": ([(16, 8, 4), (32, 4, 2)], 256),
    "grid": ([(16, 3, 1), (32, 3, 2)], 128),
}
_SMALLEST_SIDE = {"nature": 36, "small": 20, "grid": 5}


def feature_inputs(features: Features) -> dict[str, Symbol]:
    return {name: keras.Input(feature.shape, name=name) for name, feature in features.by_input.items()}


def encode(inputs: dict[str, Symbol], features: Features, encoder: str) -> Symbol:
    if ":" in encoder:
        return _flat(_users_encoder(inputs, features, encoder), "encoded")
    if encoder in _CONVOLUTIONS and not any(feature.is_image for feature in features.by_input.values()):
        raise UsageError(f"encoder={encoder} is for images, and the observation holds none. Use encoder=auto.")
    parts = [
        _convolve(inputs[name], encoder, name) if feature.is_image else _flat(inputs[name], f"{name}_flat")
        for name, feature in features.by_input.items()
    ]
    return parts[0] if len(parts) == 1 else keras.layers.Concatenate(name="encoded")(parts)


def _flat(x: Symbol, name: str) -> Symbol:
    return x if len(x.shape) == 2 else keras.layers.Flatten(name=name)(x)


def _convolve(image: Symbol, encoder: str, name: str) -> Symbol:
    side = min(image.shape[1:3])
    if encoder == "auto":
        encoder = "small" if side >= _SMALLEST_SIDE["nature"] else "grid"
    if side < _SMALLEST_SIDE[encoder]:
        raise UsageError(
            f"An image of {image.shape[1]}x{image.shape[2]} is too small for these convolutions, which need "
            f"{_SMALLEST_SIDE[encoder]} on each side. Use encoder=auto or encoder=mlp."
        )
    convolutions, width = _CONVOLUTIONS[encoder]
    for index, (filters, kernel, stride) in enumerate(convolutions):
        image = keras.layers.Conv2D(
            filters, kernel, stride, activation="relu", data_format="channels_last", name=f"{name}_conv_{index}"
        )(image)
    return keras.layers.Dense(width, activation="relu", name=f"{name}_dense")(_flat(image, f"{name}_flat"))


def _users_encoder(inputs: dict[str, Symbol], features: Features, reference: str) -> Symbol:
    layer = import_callable(reference)()
    if not isinstance(layer, keras.Layer):
        raise UsageError(f"The encoder {reference} must return a Keras layer, not a {type(layer).__name__}.")
    layer.name = "encoder"
    by_name = {feature.leaf.name: inputs[name] for name, feature in features.by_input.items()}
    encoded = layer(by_name if len(by_name) > 1 else next(iter(by_name.values())))
    if not isinstance(encoded, keras.KerasTensor):
        raise UsageError(f"The encoder {reference} must give one tensor, not a {type(encoded).__name__}.")
    return encoded
