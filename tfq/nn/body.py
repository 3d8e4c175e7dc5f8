"""What lies below every head: the features, their statistics, the encoder and the hidden layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfq.config.settings import Settings
from tfq.core.observations import Observation
from tfq.core.spec import EnvSpec
from tfq.data.normalizer import Statistics
from tfq.nn.attention import Items, Size, attend
from tfq.nn.backend import keras
from tfq.nn.dense import dense
from tfq.nn.encoders import Symbol, encode, feature_inputs
from tfq.nn.features import Features, present_in
from tfq.nn.layers import slightly_leaky_relu
from tfq.nn.network import Arrays


class Body:
    """One for each learner. It follows the settings `encoder`, `net_arch`, `activation`, `normalize` and their kin."""

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        self._settings, self.spec, self.wants_xla = settings, spec, settings.xla
        self.features = Features(spec.observations, settings)
        self.normalizer = self.features.normalizer()
        self._traced: Statistics | None = None

    def encode(self) -> tuple[dict[str, Symbol], Symbol]:
        """The inputs of a new Keras model, and the vector that a new encoder makes of them."""
        return self._encode()[:2]

    def _encode(self) -> tuple[dict[str, Symbol], Symbol, Items | None]:
        """With the items of the list that the action chooses from."""
        inputs, lists = feature_inputs(self.features), self.features.by_list
        if not lists:
            return inputs, encode(inputs, self.features, self._settings.encoder), None
        rest = [encode(inputs, self.features, self._settings.encoder)] if self.features.by_input else []
        rest += [Size(name=f"{name}_size")(inputs[present_in(name)]) for name in lists]
        parts, chosen = [keras.layers.Concatenate(name="rest")(rest) if len(rest) > 1 else rest[0]], None
        for name, each in lists.items():
            items, pooled = attend(Items(inputs[name], inputs[present_in(name)]), parts[0], self._activation, name)
            parts.append(pooled)
            chosen = items if each.items.is_chosen_from else chosen
        return inputs, keras.layers.Concatenate(name="with_lists")(parts), chosen

    @property
    def _activation(self) -> Any:
        return slightly_leaky_relu if self._settings.activation == "leaky_relu_0.01" else self._settings.activation

    def tower(self, x: Symbol, tower: str, prefix: str = "", gain: float | None = None) -> Symbol:
        """The hidden layers of `net_arch`. They are named after `prefix`, or else after the tower."""
        settings, activation = self._settings, self._activation
        for index, width in enumerate(settings.widths(tower)):
            name = f"{prefix or tower}_{index}"
            x = dense(x, width, name, gain, None if settings.layer_norm else activation)
            if settings.layer_norm:
                x = keras.layers.LayerNormalization(epsilon=1e-5, name=f"{name}_norm")(x)
                x = keras.layers.Activation(activation, name=f"{name}_activation")(x)
        return x

    def inputs(self, observation: Observation) -> Arrays:
        """From a batch of raw observations to the values of the inputs that `encode` gave."""
        return self.features(observation, self.normalizer.statistics if self._traced is None else self._traced)

    @contextmanager
    def tracing_with(self, statistics: Statistics) -> Iterator[None]:
        """A compiled update takes the statistics as arguments. It would keep those of its first call for ever."""
        self._traced = statistics
        try:
            yield
        finally:
            self._traced = None
