"""Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018)."""

from typing import Any

from tfq.algorithms.critics import Critics
from tfq.algorithms.exploration import ActionNoise
from tfq.config.settings import TD3Settings
from tfq.config.values import scheduled
from tfq.core.seeding import Stream, integer_seed
from tfq.core.spec import EnvSpec
from tfq.data.buffer import Batch
from tfq.nn.arrays import Array, clip
from tfq.nn.backend import tf
from tfq.nn.features import Features
from tfq.nn.heads import actor_model
from tfq.nn.network import Network
from tfq.nn.noise import counted_noise
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.policy import Policy
from tfq.training.updater import Update, every, when


class TD3:
    def __init__(self, settings: TD3Settings, spec: EnvSpec) -> None:
        self.settings = settings
        features = Features(spec.observations, settings)
        self.actor = Network(actor_model(features, spec.actions.width, settings, outputs=("mean",)))
        self.target_actor = self.actor.clone()
        self.optimizer = Adam(self.actor.weights, settings.max_grad_norm)
        self.critics = Critics(settings, features, spec.actions.width)
        self.policy = Policy(spec, features, self.actor, settings.xla, self.critics.online)
        self._latest_actor_loss = tf.Variable(0.0)
        self._seed = integer_seed(settings.seed, Stream.UPDATES)
        self.variables = {
            "actor": self.actor.weights,
            "target_actor": self.target_actor.weights,
            "optimizer": self.optimizer.variables,
            "critics": self.critics.variables,
            "actor_loss": self._latest_actor_loss,
        }

    def explorer(self) -> ActionNoise:
        return ActionNoise(self.settings, self.policy.spec.actions.width, sample=False)

    def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        return shared

    def update(self, batch: Batch, shared: dict[str, Any]) -> Update:
        learning_rate = scheduled(self.settings.learning_rate, shared["progress"])
        value_tp1 = self._smoothed_value(batch.next_observation, shared)
        metrics, errors = self.critics.fit(batch, value_tp1, shared, learning_rate)
        actor_is_due = every(self.settings.policy_delay, self.critics.optimizer.count)
        when(actor_is_due, lambda: self._update_actor(batch, shared, learning_rate))
        return Update(metrics | {"actor_loss": self._latest_actor_loss.read_value()}, errors)

    def td_errors(self, batch: Batch, shared: dict[str, Any]) -> Array:
        return self.critics.errors(batch, self._smoothed_value(batch.next_observation, shared), shared)

    def _smoothed_value(self, observation: dict[str, Array], shared: dict[str, Any]) -> Array:
        settings, critics = self.settings, self.critics
        choice = self.policy.step(self.target_actor, shared["statistics"], observation).distribution.greedy()
        noise = settings.target_policy_noise * counted_noise(self._seed, critics.optimizer.count.read_value()).normal(
            choice
        )
        choice = clip(choice + clip(noise, -settings.target_noise_clip, settings.target_noise_clip), -1.0, 1.0)
        return tf.reduce_min(critics.values(critics.target, observation, choice, shared), 1)

    def _update_actor(self, batch: Batch, shared: dict[str, Any], learning_rate: Array) -> None:
        with tf.GradientTape() as tape:
            choice = self.policy.step(self.actor, shared["statistics"], batch.observation).distribution.greedy()
            loss = -tf.reduce_mean(self.critics.values(self.critics.online, batch.observation, choice, shared)[:, 0])
        self.optimizer.step(tape.gradient(loss, self.actor.weights), learning_rate)
        self._latest_actor_loss.assign(loss)
        when(every(self.settings.target_update_interval, self.optimizer.count), self._update_targets)

    def _update_targets(self) -> None:
        self.critics.update_target()
        move_towards(self.target_actor.weights, self.actor.weights, self.settings.tau)
