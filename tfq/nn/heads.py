"""The Keras models: Q, dueling, actor-critic, actor and twin critics. Inputs and outputs are dicts."""

import math
from typing import Any

import numpy as np

from tfq.config.settings import ContinuousSettings, DQNSettings, OnPolicySettings, Settings
from tfq.core.actions import ActionSpec, BoxActions, DiscreteActions
from tfq.nn.arrays import Array, log_softmax, namespace
from tfq.nn.backend import keras, tf
from tfq.nn.dense import Dense
from tfq.nn.encoders import Symbol, encode, feature_inputs
from tfq.nn.features import Features
from tfq.nn.recurrent import RecurrentCore


def dueling_q_values(value: Array, advantage: Array) -> Array:
    """Wang et al. 2016, equation 9. Actions lie on the last axis."""
    return value + advantage - namespace(advantage).sum(advantage)[..., None] / advantage.shape[-1]


def slightly_leaky_relu(x: Array) -> Array:
    """With PyTorch's slope. Keras's is 0.2."""
    return keras.activations.leaky_relu(x, 0.01)


class Portable(keras.layers.Layer):
    """A layer without weights whose `call` takes NumPy arrays as well as tensors."""


class Dueling(Portable):
    """Takes the state's value and the actions' advantages side by side, so that one product computes both."""

    def call(self, x: Array) -> Array:
        return dueling_q_values(x[..., :1], x[..., 1:])


class Expectation(Portable):
    """From `[N, atoms, actions]` to Q-values. The atoms are logits over `support`, or without one quantiles."""

    def __init__(self, support: np.ndarray | None, name: str) -> None:
        super().__init__(name=name)
        self._support = support

    def call(self, atoms: Array) -> Array:
        xp = namespace(atoms)
        by_action = xp.transpose(atoms, (0, 2, 1))
        if self._support is None:
            return xp.sum(by_action) / atoms.shape[1]
        return xp.sum(xp.exp(log_softmax(by_action)) * self._support)


class FromEnvUnits(Portable):
    """From an action as the environment takes it to a choice, for which the bounds are -1 and 1."""

    def __init__(self, centre: np.ndarray, half_range: np.ndarray, name: str) -> None:
        super().__init__(name=name)
        self._centre, self._half_range = centre, half_range

    def call(self, x: Array) -> Array:
        return (x - self._centre) / self._half_range


class LearnedConstant(keras.layers.Layer):
    """The same trainable vector for every row."""

    def __init__(self, width: int, initial: float | np.ndarray, name: str) -> None:
        super().__init__(name=name)
        self.constant = self.add_weight(shape=(width,), initializer=keras.initializers.Constant(initial))

    def call(self, x: Array) -> Array:
        return tf.zeros_like(x[:, :1]) + self.constant


def support_of(settings: DQNSettings) -> np.ndarray:
    """The returns that a categorical head gives probabilities to."""
    return np.linspace(settings.v_min, settings.v_max, settings.n_atoms, dtype=np.float32)


def q_model(features: Features, n_actions: int, settings: DQNSettings) -> keras.Model:
    inputs, columns = feature_inputs(features), n_actions + settings.dueling
    atoms = {"none": 0, "categorical": settings.n_atoms, "quantile": settings.n_quantiles}[settings.distributional]
    hidden = _tower(encode(inputs, features, settings.encoder), settings, "qf")
    x = _dense(hidden, columns * (atoms or 1), "value_and_advantages" if settings.dueling else "q_values")
    if atoms:
        x = keras.layers.Reshape((atoms, columns), name="by_atom")(x)
    if settings.dueling:
        x = Dueling(name="dueling")(x)
    if not atoms:
        return keras.Model(inputs, {"q_values": x})
    support = support_of(settings) if settings.distributional == "categorical" else None
    return keras.Model(inputs, {"q_values": Expectation(support, name="expectation")(x), "atoms": x})


def actor_critic_model(features: Features, actions: ActionSpec, settings: OnPolicySettings) -> keras.Model:
    """The policy and the value share the encoder and the core, and have a tower each."""
    inputs, outputs = feature_inputs(features), {}
    x = encode(inputs, features, settings.encoder)
    if settings.recurrent != "none":
        core = RecurrentCore(settings.recurrent, settings.recurrent_size, name="core")
        inputs["state"] = keras.Input((core.state_size,), name="state")
        inputs["first"] = keras.Input((None,), dtype="bool", name="first")
        x, outputs["state"] = core(x, inputs["state"], inputs["first"])
    # A small last layer makes the first policy nearly uniform (Andrychowicz et al. 2021).
    hidden_gain, policy_gain, value_gain = (math.sqrt(2), 0.01, 1.0) if settings.ortho_init else (None, None, None)
    hidden = _tower(x, settings, "pi", gain=hidden_gain)
    if isinstance(actions, DiscreteActions):
        outputs["logits"] = _dense(hidden, sum(actions.sizes), "logits", policy_gain)
    else:
        outputs |= _gaussian(_dense(hidden, actions.width, "mean", policy_gain), actions, settings)
    outputs["value"] = _dense(_tower(x, settings, "vf", gain=hidden_gain), 1, "value", value_gain)
    return keras.Model(inputs, outputs)


def _gaussian(mean: Symbol, actions: BoxActions, settings: OnPolicySettings) -> dict[str, Symbol]:
    log_std: Any = settings.log_std_init
    if not settings.scale_actions:
        centre, half_range = (np.asarray(part, np.float32) for part in actions.scaling[:2])
        # A component whose bounds are equal has no unit.
        half_range = np.where(half_range > 0, half_range, 1)
        mean, log_std = FromEnvUnits(centre, half_range, name="mean_as_choice")(mean), log_std - np.log(half_range)
    return {"mean": mean, "log_std": LearnedConstant(actions.width, log_std, name="log_std")(mean)}


def actor_model(features: Features, width: int, settings: ContinuousSettings, outputs: tuple[str, ...]) -> keras.Model:
    inputs = feature_inputs(features)
    hidden = _tower(encode(inputs, features, settings.encoder), settings, "pi")
    return keras.Model(inputs, {name: _dense(hidden, width, name) for name in outputs})


def twin_critic_model(features: Features, width: int, settings: ContinuousSettings, quantiles: int) -> keras.Model:
    inputs = feature_inputs(features)
    encoded = encode(inputs, features, settings.encoder)
    inputs["choice"] = keras.Input((width,), name="choice")
    x = keras.layers.Concatenate(name="joined")([encoded, inputs["choice"]])
    names = ("q1", "q2")[: settings.n_critics]
    critics = [_dense(_tower(x, settings, "qf", prefix=name), quantiles, name) for name in names]
    # A lone critic is its own twin, which leaves every minimum and mean over the two as it is.
    return keras.Model(inputs, {"q1": critics[0], "q2": critics[-1]})


def _tower(x: Symbol, settings: Settings, tower: str, prefix: str = "", gain: float | None = None) -> Symbol:
    activation = slightly_leaky_relu if settings.activation == "leaky_relu_0.01" else settings.activation
    for index, width in enumerate(settings.widths(tower)):
        name = f"{prefix or tower}_{index}"
        x = _dense(x, width, name, gain, None if settings.layer_norm else activation)
        if settings.layer_norm:
            x = keras.layers.LayerNormalization(epsilon=1e-5, name=f"{name}_norm")(x)
            x = keras.layers.Activation(activation, name=f"{name}_activation")(x)
    return x


def _dense(x: Symbol, width: int, name: str, gain: float | None = None, activation: Any = None) -> Symbol:
    """Orthogonal with a gain, or else PyTorch's default, which published settings were tuned with.

    Each layer gets initializers of its own: a shared one would give twin critics the same weights.
    """
    kernel: Any
    if gain is None:
        bound = x.shape[-1] ** -0.5
        kernel, bias = keras.initializers.RandomUniform(-bound, bound), keras.initializers.RandomUniform(-bound, bound)
    else:
        kernel, bias = keras.initializers.Orthogonal(gain), keras.initializers.Zeros()
    return Dense(width, activation, kernel_initializer=kernel, bias_initializer=bias, name=name)(x)
