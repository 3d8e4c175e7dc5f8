"""Deep Q-learning (Mnih et al. 2015). With every switch on, it is Rainbow (Hessel et al. 2018)."""

from typing import Any

from tfq.algorithms.exploration import EpsilonGreedy
from tfq.config.settings import DQNSettings
from tfq.config.values import scheduled
from tfq.core.actions import DiscreteActions
from tfq.core.seeding import Stream, integer_seed
from tfq.core.spec import EnvSpec
from tfq.data.buffer import Batch
from tfq.losses.distributional import categorical_error, quantile_error
from tfq.losses.objectives import huber, importance_weighted
from tfq.losses.returns import q_learning_error
from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.distributions import ActionValues
from tfq.nn.features import Features
from tfq.nn.heads import q_model, support_of
from tfq.nn.network import Arrays, Network
from tfq.nn.noise import counted_noise
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.policy import Policy
from tfq.training.updater import Update, when


class DQN:
    def __init__(self, settings: DQNSettings, spec: EnvSpec) -> None:
        assert isinstance(spec.actions, DiscreteActions)
        self.settings, self._actions = settings, spec.actions
        features = Features(spec.observations, settings)
        self.online = Network(q_model(features, spec.actions.sizes[0], settings), settings.noisy * settings.noisy_std)
        self.target = self.online.clone()
        self.policy = Policy(spec, features, self.online, settings.xla)
        self.optimizer = Adam(self.online.weights, settings.max_grad_norm, settings.adam_epsilon)
        self._seed = integer_seed(settings.seed, Stream.UPDATES)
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
        share = 1 - (1 - self.settings.tau) ** missed
        when(missed > 0, lambda: move_towards(self.target.weights, self.online.weights, share))
        self.syncs.assign(due)
        return shared

    def update(self, batch: Batch, shared: dict[str, Any]) -> Update:
        with tf.GradientTape() as tape:
            losses, errors, q_values = self._assess(batch, shared)
            loss = importance_weighted(losses, batch.weight)
        learning_rate = scheduled(self.settings.learning_rate, shared["progress"])
        self.optimizer.step(tape.gradient(loss, self.online.weights), learning_rate)
        q_mean = tf.reduce_mean(tf.reduce_max(q_values, 1)) * shared["reward_scale"]
        return Update({"loss": loss, "q_mean": q_mean}, errors)

    def td_errors(self, batch: Batch, shared: dict[str, Any]) -> Array:
        return self._assess(batch, shared)[1]

    def _assess(self, batch: Batch, shared: dict[str, Any]) -> tuple[Array, Array, Array]:
        """Each sample's loss, its error for the priorities, and its Q-values."""
        settings = self.settings
        values_t = self._values(self.online, batch.observation, shared, draw=0)
        target_tp1 = self._values(self.target, batch.next_observation, shared, draw=1)
        selector_tp1 = self._values(self.online, batch.next_observation, shared, 2) if settings.double else target_tp1
        step = batch.action[:, 0], batch.reward, batch.discount
        if settings.distributional == "categorical":
            losses = errors = categorical_error(
                values_t.atoms, *step, target_tp1.atoms, selector_tp1, support_of(settings)
            )
        elif settings.distributional == "quantile":
            losses = errors = quantile_error(values_t.atoms, *step, target_tp1.atoms, selector_tp1)
        else:
            errors = q_learning_error(values_t.q_values, *step, target_tp1.q_values, selector_tp1)
            losses = huber(errors) if settings.loss == "huber" else errors**2
        return losses, errors, values_t.q_values

    def _values(self, network: Network, observation: Arrays, shared: dict[str, Any], draw: int) -> ActionValues:
        draws = None
        if network.noise.size:
            draws = counted_noise(self._seed, 3 * self.optimizer.count + draw).normal(tf.zeros(network.noise.size))
        return self.policy.step(lambda inputs: network(inputs, draws), shared["statistics"], observation).distribution
