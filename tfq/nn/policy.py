"""The one policy: normalise, encode, recur, apply the head, mask. Acting, learning and export all take this step."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from tfq.nn.distributions import Gaussian, Mixed, Stochastic
from tfq.nn.heads import Head
from tfq.nn.network import Arrays, Network
from tfq.nn.runtime.arrays import Array, namespace
from tfq.nn.runtime.backend import tf
from tfq.nn.runtime.compile import choose_xla
from tfq.nn.runtime.numpy_forward import Acting
from tfq.nn.torso import Body
from tfq.replay.normalization import MomentsState, Statistics
from tfq.spaces.action_memory import LAST_ACTIONS
from tfq.spaces.observations import MASK, STATE, Observation
from tfq.spaces.rollout import WINDOW_PICKS
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError

Forward = Callable[[Arrays], Arrays]


class Decision(NamedTuple):
    distribution: Any  # of the head's kind
    value: Array | None
    state: Array | None


class PolicySnapshot(TypedDict):
    """What a policy has learned, with each weight under its layer's name."""

    weights: dict[str, np.ndarray]
    critic: dict[str, np.ndarray] | None
    normalizer: dict[str, MomentsState]


class Policy:
    """Turns raw observations into a distribution over legal actions. It is what acts, and what is exported."""

    def __init__(self, body: Body, head: Head, critic: Network | None = None) -> None:
        """`critic` is a separate network that values choices. Only the export's `inspect` uses it."""
        _require_fitting(head, body.spec)
        self.body, self.spec, self.features, self.normalizer = body, body.spec, body.features, body.normalizer
        self.network, self.critic = Network(head.model, head.noisy_std), critic
        self.kind, self.can_sample = head.distribution, issubclass(head.distribution, Stochastic)
        self.xla = choose_xla(body.wants_xla, self.network.has_convolutions)
        self.outputs = set(head.model.output)
        self.state_size = head.model.output["state"].shape[-1] if "state" in self.outputs else 0
        self.replays_sequences = "picks" in head.model.input
        # The loop refreshes this copy after each block.
        self.act_with(self.network, self.network.weights.numpy().copy())

    def step(
        self,
        observation: Observation,
        state: Array | None = None,
        first: Array | None = None,
        *,
        network: Forward | None = None,
    ) -> Decision:
        """Decides on a batch of raw observations, through `network` if that is given, such as a target network.

        `state` and `first` are as `RecurrentCore` takes them.
        """
        return self._decision((network or self.network)(self.inputs(observation, state, first)), observation)

    def inputs(self, observation: Observation, state: Array | None, first: Array | None) -> Arrays:
        """Returns what the network takes for a batch of raw observations."""
        return self.with_state(self.body.inputs(observation), state, first)

    def decide(
        self, observation: Observation, state: np.ndarray | None, first: np.ndarray, draws: np.ndarray | None = None
    ) -> Decision:
        """The step for acting, on NumPy arrays. `draws` are for a noisy network, as `Network` takes them."""
        outputs = self.forward((self.normalizer.statistics, observation, state, first[None]), draws)
        return self._decision(outputs, observation)

    def assess(self, inputs: Observation) -> Decision:
        """As it acts on an export's inputs, and with the value that the learner sees, which acting may leave out."""
        state, first = inputs.get(STATE), np.zeros(len(next(iter(inputs.values()))), bool)
        decision = self.decide(inputs, state, first)
        if self.critic:
            values = self.critic(self.body.inputs(inputs) | {"choice": decision.distribution.greedy()})
            return decision._replace(value=np.min([np.mean(quantiles, 1) for quantiles in values.values()], 0))
        if decision.value is None and "value" in self.outputs:
            return decision._replace(value=np.asarray(self.step(inputs, state, first[None]).value))
        return decision

    def _acting_inputs(self, statistics: Statistics, observation: Observation, state: Array, first: Array) -> Arrays:
        return self.network.taken_from(self.with_state(self.body.converted(observation, statistics), state, first))

    def with_state(self, inputs: Arrays, state: Array, first: Array) -> Arrays:
        if not self.state_size or "picks" in inputs:
            return inputs
        # Keras takes tensors or arrays, and no mixture.
        picks = (
            {"picks": (np if isinstance(state, np.ndarray) else tf).zeros(0, "int32")} if self.replays_sequences else {}
        )
        return inputs | {"state": state, "first": first} | picks

    def in_choices(self, outputs: Arrays, remembered: Array) -> Arrays:
        """Under a rate limit, a Gaussian head gives changes. `remembered` ends with the last actions."""
        memory = self.body.action_memory
        if not (memory and memory.rate_limit is not None and self.kind in (Gaussian, Mixed)):
            return outputs
        mean, log_std = memory.around_last(remembered[:, -memory.size :], outputs["mean"], outputs["log_std"])
        return outputs | {"mean": mean, "log_std": log_std}

    def _decision(self, outputs: Arrays, observation: Observation) -> Decision:
        mask = observation.get(MASK)
        if mask is not None and WINDOW_PICKS in observation:
            mask = tf.gather(mask, observation[WINDOW_PICKS])
        outputs = self.in_choices(outputs, observation.get(LAST_ACTIONS))
        distribution = self.kind.of(outputs, mask, self.spec.actions)
        if "loadings" in outputs:
            distribution.loadings = outputs["loadings"]
        return Decision(distribution, outputs["value"][:, 0] if "value" in outputs else None, outputs.get("state"))

    def to_env(self, choice: Array) -> Array:
        return self.spec.actions.to_env(choice, namespace(choice))

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.state_size), np.float32)

    def snapshot(self) -> PolicySnapshot:
        critic = self.critic.named(self.critic.weights.numpy()) if self.critic else None
        weights = self.network.named(self.weights.copy())
        return {"weights": weights, "critic": critic, "normalizer": self.normalizer.state()}

    def acting_copy(self) -> Self:
        """Acts with weights of its own, while this one learns. They share the normaliser."""
        twin = copy.copy(self)
        twin.act_with(self.network.clone(), self.weights.copy())
        return twin

    def act_with(self, network: Network, weights: np.ndarray) -> None:
        """Makes `network` its own. Acting reads `weights`, a NumPy copy that spares it from entering TensorFlow."""
        self.network = network
        self.weights = weights
        self.forward = Acting(network, weights, self._acting_inputs, self.xla)

    def set_weights(self, weights: np.ndarray) -> None:
        self.network.weights.assign(weights)
        self.weights[:] = weights

    def load(self, snapshot: Mapping[str, Any]) -> None:
        """Takes a `PolicySnapshot`, or a part of a checkpoint that holds its keys among others."""
        self.set_weights(self.network.joined(snapshot["weights"]))
        if self.critic:
            self.critic.weights.assign(self.critic.joined(snapshot["critic"]))
        self.normalizer.restore(snapshot["normalizer"])


def _require_fitting(head: Head, spec: EnvSpec) -> None:
    """An output of another width would broadcast, or choose among other actions, without an error."""
    kind, outputs, widths = head.distribution, head.model.output, head.distribution.output_widths(spec.actions)
    if widths is None:
        raise UsageError(f"{kind.__name__} cannot stand for {spec.actions.space} actions.")
    found = {name: list(each.shape[1:]) for name, each in outputs.items()} if isinstance(outputs, dict) else {}
    if spec.observations.chosen and any(found.get(name) != [None] for name in widths):
        raise UsageError("choose_from needs a head that scores each item, as those of dqn, a2c, ppo, sac and bc do.")
    for name, width in (
        ({} if spec.observations.chosen else widths) | ({"value": 1} if "value" in found else {})
    ).items():
        if found.get(name) != [width]:
            raise UsageError(
                f"A head with {kind.__name__} needs a dict of outputs whose {name!r} has rows of shape {[width]}. "
                f"The model gives {found or 'no dict'}."
            )
