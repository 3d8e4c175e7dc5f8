"""Deep Q-learning (Mnih et al. 2015)."""

from typing import Any

from tfq.agents.exploration import EpsilonGreedy
from tfq.backend import tf
from tfq.config.settings import DQNSettings
from tfq.config.values import scheduled
from tfq.envs.actions import DiscreteActions
from tfq.envs.player import EnvSpec
from tfq.learner import Update
from tfq.maths.arrays import Array
from tfq.maths.distributions import ActionValues
from tfq.maths.losses import huber, importance_weighted
from tfq.maths.optimizers import Adam, move_towards
from tfq.maths.returns import q_learning_error
from tfq.networks.features import Features
from tfq.networks.heads import q_model
from tfq.networks.network import Network
from tfq.policy import Policy
from tfq.replay.buffer import Batch


class DQN:
    def __init__(self, settings: DQNSettings, spec: EnvSpec) -> None:
        assert isinstance(spec.actions, DiscreteActions)
        self.settings, self._actions = settings, spec.actions
        features = Features(spec.observations, settings)
        self.online = Network(q_model(features, spec.actions.sizes[0], settings))
        self.target = self.online.clone()
        self.policy = Policy(spec, features, self.online, settings.xla)
        self.optimizer = Adam(self.online.weights, settings.max_grad_norm)
        self.syncs = tf.Variable(0, dtype=tf.int64)
        self.variables = {
            "online": self.online.weights,
            "target": self.target.weights,
            "optimizer": self.optimizer.variables,
            "syncs": self.syncs,
        }

    def explorer(self) -> EpsilonGreedy:
        return EpsilonGreedy(self.settings, self._actions)

    def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        """Applies the target syncs that fell due since the last block. The online network stood still meanwhile."""
        due = shared["step"] // self.settings.target_update_interval
        missed = tf.cast(due - self.syncs, tf.float32)
        move_towards(self.target.weights, self.online.weights, 1 - (1 - self.settings.tau) ** missed)
        self.syncs.assign(due)
        return shared

    def update(self, batch: Batch, shared: dict[str, Any]) -> Update:
        with tf.GradientTape() as tape:
            errors, q_values = self._errors_and_values(batch, shared)
            loss = importance_weighted(huber(errors) if self.settings.loss == "huber" else errors**2, batch.weight)
        learning_rate = scheduled(self.settings.learning_rate, shared["progress"])
        self.optimizer.step(tape.gradient(loss, self.online.weights), learning_rate)
        q_mean = tf.reduce_mean(tf.reduce_max(q_values, 1)) * shared["reward_scale"]
        return Update({"loss": loss, "q_mean": q_mean}, errors)

    def td_errors(self, batch: Batch, shared: dict[str, Any]) -> Array:
        return self._errors_and_values(batch, shared)[0]

    def _errors_and_values(self, batch: Batch, shared: dict[str, Any]) -> tuple[Array, Array]:
        def values(network: Network, observation: dict[str, Array]) -> ActionValues:
            return self.policy.step(network, shared["statistics"], observation).distribution

        q_t = values(self.online, batch.observation).q_values
        target_tp1 = values(self.target, batch.next_observation)
        selector_tp1 = values(self.online, batch.next_observation) if self.settings.double else target_tp1
        action_t = batch.action[:, 0]
        return q_learning_error(q_t, action_t, batch.reward, batch.discount, target_tp1.q_values, selector_tp1), q_t
