"""What lies below every head: the features, their statistics, the encoder and the hidden layers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from tfq.config.groups import replays_sequences
from tfq.config.settings import Settings
from tfq.envs.goals import ACHIEVED, DESIRED
from tfq.nn.attention import Items, Size, attend
from tfq.nn.batch_renorm import BatchRenorm
from tfq.nn.encoders import Symbol, encode, feature_inputs
from tfq.nn.layers import LayerNormalization, Picked, dense, slightly_leaky_relu
from tfq.nn.network import Arrays, Network
from tfq.nn.preprocessing import Feature, Features, present_in
from tfq.nn.recurrent import RecurrentCore, recurrent_inputs
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import keras, tf
from tfq.replay.normalization import Statistics
from tfq.spaces.critic_inputs import critic_leaves
from tfq.spaces.observations import Observation
from tfq.spaces.rollout import WINDOW_FIRST, WINDOW_PICKS, WINDOW_STATE
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.references import is_users_code


class Body:
    """One for each learner. It follows the settings `encoder`, `net_arch`, `activation`, `normalize` and their kin."""

    def __init__(self, settings: Settings, spec: EnvSpec) -> None:
        self._settings, self.spec, self.wants_xla = settings, spec, settings.uses_xla
        everything = Features(spec.observations, settings)
        self.normalizer = everything.normalizer(settings.spares_rare_features, settings.ignore_outliers)
        unseen, flat = critic_leaves(spec.observations, settings.critic_inputs), {"encoder": "mlp"}
        self.features = Features(spec.without([leaf.name for leaf in unseen]).observations, settings)
        self.critic_features = {
            f"critic_{index}": Feature(leaf, settings.model_copy(update=flat)) for index, leaf in enumerate(unseen)
        }
        self.action_memory = settings.action_memory(spec.actions)
        self.has_informed_critic = False
        self._traced: Statistics | None = None
        self._trains_encoder = settings.encoder_training and is_users_code(settings.encoder)
        self._has_trained = False
        if getattr(settings, "her", "none") != "none" and DESIRED in self.normalizer.moments:
            self.normalizer.stand_ins[DESIRED] = ACHIEVED

    def encode(self) -> tuple[dict[str, Symbol], Symbol]:
        """The inputs of a new Keras model, and the vector that a new encoder makes of them."""
        return self.encode_with_items()[:2]

    def encode_with_items(self) -> tuple[dict[str, Symbol], Symbol, Items | None]:
        """It also gives the items of the list that the action chooses from."""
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

    def encode_with_memory(self) -> tuple[dict[str, Symbol], Symbol, Items | None, dict[str, Symbol]]:
        """For recurrent replay, it adds a core beside the encoder's vector, and gives that core's state as well."""
        (inputs, x, items), settings = self.encode_with_items(), self._settings
        if not replays_sequences(settings):
            return inputs, x, items, {}
        core = RecurrentCore(settings.recurrent, settings.recurrent_size, "core", settings.burn_in)
        inputs |= recurrent_inputs(core.state_size) | {"picks": keras.Input((), dtype="int32", name="picks")}
        remembered, state = core(x, inputs["state"], inputs["first"])
        x = Picked(name="picked")(keras.layers.Concatenate(name="recalled")([x, remembered]), inputs["picks"])
        if items:
            items = Items._make(
                Picked(name=f"picked_{name}")(each, inputs["picks"]) for name, each in items._asdict().items()
            )
        return inputs, x, items, {"state": state}

    def for_critic(self, inputs: dict[str, Symbol], x: Symbol) -> Symbol:
        """Returns a critic's vector: `x` beside the features of `critic_inputs`, which it adds to `inputs`."""
        self.has_informed_critic = True
        parts = []
        for name, feature in self.critic_features.items():
            inputs[name] = keras.Input(feature.shape, name=name)
            flat = keras.layers.Flatten(name=f"{name}_flat")(inputs[name])
            parts.append(Picked(name=f"{name}_picked")(flat, inputs["picks"]) if "picks" in inputs else flat)
        return keras.layers.Concatenate(name="informed")([x, *parts]) if parts else x

    def learning(self, network: Network, updates: Array) -> AbstractContextManager[None]:
        """Training mode, around the pass that a gradient is taken of. `updates` counts those so far."""
        self._has_trained = True
        if self._trains_encoder or any(isinstance(layer, BatchRenorm) for layer in network.model.layers):
            return network.training_mode(tf.convert_to_tensor(updates), self._trains_encoder)
        return nullcontext()

    def require_training_mode(self) -> None:
        if self._trains_encoder and not self._has_trained:
            raise UsageError("encoder_training needs an update that takes its gradient inside body.learning.")

    @property
    def _activation(self) -> Any:
        return slightly_leaky_relu if self._settings.activation == "leaky_relu_0.01" else self._settings.activation

    def tower(self, x: Symbol, tower: str, prefix: str = "", gain: float | None = None) -> Symbol:
        """The hidden layers of `net_arch`. They are named after `prefix`, or else after the tower."""
        settings, activation = self._settings, self._activation
        # The critics of a budget keep their targets, with which batch statistics do not get along.
        renormalises = getattr(settings, "crossq", False) and not prefix.startswith("cost")
        x = BatchRenorm(name=f"{prefix or tower}_renorm")(x) if renormalises else x
        for index, width in enumerate(settings.widths(tower)):
            name = f"{prefix or tower}_{index}"
            x = dense(x, width, name, gain, None if settings.layer_norm else activation)
            if settings.layer_norm:
                x = LayerNormalization(epsilon=1e-5, name=f"{name}_norm")(x)
                x = keras.layers.Activation(activation, name=f"{name}_activation")(x)
            x = BatchRenorm(name=f"{name}_renorm")(x) if renormalises else x
        return x

    def converted(self, observation: Observation, statistics: Statistics) -> Arrays:
        """Returns the features of the policy, and those of the critics alone."""
        of_critics = {
            name: each(observation[each.leaf.name], statistics) for name, each in self.critic_features.items()
        }
        return self.features(observation, statistics) | of_critics

    def inputs(self, observation: Observation) -> Arrays:
        """From a batch of raw observations to the values of the inputs that `encode` gave."""
        inputs = self.converted(observation, self.normalizer.statistics if self._traced is None else self._traced)
        if WINDOW_PICKS in observation:
            inputs |= {
                "state": observation[WINDOW_STATE],
                "first": observation[WINDOW_FIRST],
                "picks": observation[WINDOW_PICKS],
            }
        return inputs

    @contextmanager
    def tracing_with(self, statistics: Statistics) -> Iterator[None]:
        """A compiled update takes the statistics as arguments. It would keep those of its first call for ever."""
        self._traced = statistics
        try:
            yield
        finally:
            self._traced = None
