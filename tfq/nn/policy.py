"""The one policy: normalise, encode, recur, apply the head, mask. Acting, learning and export all take this step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfq.core.actions import DiscreteActions
from tfq.core.observations import MASK, Observation
from tfq.core.spec import EnvSpec
from tfq.data.normalizer import Statistics
from tfq.nn.acting import Acting
from tfq.nn.arrays import Array, namespace
from tfq.nn.compiling import choose_xla
from tfq.nn.distributions import ActionValues, Categorical, Deterministic, Gaussian, SquashedGaussian
from tfq.nn.features import Features
from tfq.nn.network import Arrays, Network

Forward = Callable[[Arrays], Arrays]


class Decision(NamedTuple):
    distribution: Any
    value: Array | None
    state: Array | None


class Policy:
    def __init__(
        self, spec: EnvSpec, features: Features, network: Network, xla: bool, critic: Network | None = None
    ) -> None:
        """`critic` is a separate network that values choices. Only the export's `inspect` uses it."""
        self.critic = critic
        self.spec, self.features, self.network = spec, features, network
        self.normalizer = features.normalizer()
        self.xla = choose_xla(xla, network.has_convolutions)
        self.outputs = set(network.model.output)
        self.state_size = network.model.output["state"].shape[-1] if "state" in self.outputs else 0
        # The learner refreshes this copy after each block, and acting reads it without entering TensorFlow.
        self.weights = network.weights.numpy().copy()
        self._acting = Acting(network, self.weights, self._inputs, self.xla)

    @property
    def can_sample(self) -> bool:
        return bool(self.outputs & {"logits", "log_std"})

    def step(
        self,
        forward: Forward,
        statistics: Statistics,
        observation: Observation,
        state: Array | None = None,
        first: Array | None = None,
    ) -> Decision:
        """Pure, on NumPy arrays or tensors. `state` and `first` are as `RecurrentCore` takes them."""
        return self._decision(forward(self._inputs(statistics, observation, state, first)), observation)

    def _inputs(self, statistics: Statistics, observation: Observation, state: Array, first: Array) -> Arrays:
        inputs = self.features(observation, statistics)
        return inputs | {"state": state, "first": first} if self.state_size else inputs

    def _decision(self, outputs: Arrays, observation: Observation) -> Decision:
        value = outputs["value"][:, 0] if "value" in outputs else None
        return Decision(self._distribution(outputs, observation.get(MASK)), value, outputs.get("state"))

    def _distribution(self, outputs: Arrays, mask: Array | None) -> Any:
        if "q_values" in outputs:
            return ActionValues(outputs["q_values"], mask, outputs.get("atoms"))
        if isinstance(self.spec.actions, DiscreteActions):
            return Categorical(outputs["logits"], self.spec.actions.sizes, mask)
        if "log_std" not in outputs:
            return Deterministic(outputs["mean"])
        # An actor-critic needs the exact density of what it did, so its actions are clipped and not squashed.
        return (Gaussian if "value" in self.outputs else SquashedGaussian)(outputs["mean"], outputs["log_std"])

    def decide(
        self, observation: Observation, state: np.ndarray | None, first: np.ndarray, draws: np.ndarray | None = None
    ) -> Decision:
        """The step on a batch of NumPy observations. `draws` are for a noisy network, as `Network` takes them."""
        outputs = self._acting((self.normalizer.statistics, observation, state, first[None]), draws)
        return self._decision(outputs, observation)

    def to_env(self, choice: Array) -> Array:
        return self.spec.actions.to_env(choice, namespace(choice))

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.state_size), np.float32)

    def snapshot(self) -> dict[str, Any]:
        critic = self.critic.weights.numpy() if self.critic else None
        return {"weights": self.weights.copy(), "critic": critic, "normalizer": self.normalizer.state()}

    def set_weights(self, weights: np.ndarray) -> None:
        self.network.weights.assign(weights)
        self.weights[:] = weights

    def load(self, snapshot: dict[str, Any]) -> None:
        self.set_weights(snapshot["weights"])
        if self.critic:
            self.critic.weights.assign(snapshot["critic"])
        self.normalizer.restore(snapshot["normalizer"])
