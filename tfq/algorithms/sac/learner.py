"""Soft actor-critic (Haarnoja et al. 2018), and with quantile critics TQC (Kuznetsov et al. 2020)."""

import math
from typing import Any

from tfq.algorithms.critics import Critics
from tfq.algorithms.exploration import ActionNoise
from tfq.config.settings import SACSettings
from tfq.config.values import scheduled
from tfq.core.seeding import Stream, integer_seed
from tfq.core.spec import EnvSpec
from tfq.data.buffer import Batch
from tfq.losses.returns import lowest_quantiles
from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.features import Features
from tfq.nn.heads import actor_model
from tfq.nn.network import Network
from tfq.nn.noise import counted_noise
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.training.updater import Update, every, when


class Temperature:
    """The weight of entropy: fixed, or learned so that the policy's entropy meets a target."""

    def __init__(self, ent_coef: float | str, target_entropy: float) -> None:
        self._fixed = None if isinstance(ent_coef, str) else ent_coef
        self._target_entropy = target_entropy
        self._log = tf.Variable(math.log(float(str(ent_coef).partition("_")[2] or 1)))
        self._optimizer = Adam(self._log)
        self.variables = {"log": self._log, "optimizer": self._optimizer.variables}

    def value(self) -> Array:
        return tf.exp(self._log) if self._fixed is None else tf.constant(self._fixed)

    def adapt(self, entropy: Array, learning_rate: Array) -> None:
        if self._fixed is None:
            self._optimizer.step(entropy - self._target_entropy, learning_rate)


class SAC:
    def __init__(self, settings: SACSettings, spec: EnvSpec) -> None:
        self.settings, width = settings, spec.actions.width
        features = Features(spec.observations, settings)
        self.actor = Network(actor_model(features, width, settings, outputs=("mean", "log_std")))
        self.optimizer = Adam(self.actor.weights, settings.max_grad_norm)
        self.critics = Critics(settings, features, width, settings.n_quantiles)
        self.policy = Policy(spec, features, self.actor, settings.xla, self.critics.online)
        target_entropy = -width if settings.target_entropy is None else settings.target_entropy
        self.temperature = Temperature(settings.ent_coef, target_entropy)
        self._seed = integer_seed(settings.seed, Stream.UPDATES)
        self.variables = {
            "actor": self.actor.weights,
            "optimizer": self.optimizer.variables,
            "critics": self.critics.variables,
            "temperature": self.temperature.variables,
        }

    def explorer(self) -> ActionNoise:
        return ActionNoise(self.settings, self.policy.spec.actions.width, sample=True)

    def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        return shared

    def update(self, batch: Batch, shared: dict[str, Any]) -> Update:
        critics, temperature = self.critics, self.temperature.value()
        learning_rate = scheduled(self.settings.learning_rate, shared["progress"])
        metrics, errors = critics.fit(batch, self._soft_value(batch.next_observation, shared), shared, learning_rate)

        with tf.GradientTape() as tape:
            choice, log_prob = self._sample(batch.observation, shared, draw=1)
            q = critics.values(critics.online, batch.observation, choice, shared)
            value = tf.reduce_min(q, (1, 2)) if self.settings.n_quantiles == 1 else tf.reduce_mean(q, (1, 2))
            actor_loss = tf.reduce_mean(temperature * log_prob - value)
        self.optimizer.step(tape.gradient(actor_loss, self.actor.weights), learning_rate)

        log_prob_mean = tf.reduce_mean(log_prob)
        self.temperature.adapt(-log_prob_mean, learning_rate)
        when(every(self.settings.target_update_interval, self.optimizer.count), critics.update_target)
        return Update(
            metrics | {"actor_loss": actor_loss, "ent_coef": temperature, "log_prob_mean": log_prob_mean}, errors
        )

    def td_errors(self, batch: Batch, shared: dict[str, Any]) -> Array:
        return self.critics.errors(batch, self._soft_value(batch.next_observation, shared), shared)

    def _soft_value(self, observation: dict[str, Array], shared: dict[str, Any]) -> Array:
        choice, log_prob = self._sample(observation, shared, draw=0)
        q = self.critics.values(self.critics.target, observation, choice, shared)
        if self.settings.n_quantiles == 1:
            cautious = tf.reduce_min(q, 1)
        else:
            cautious = lowest_quantiles(q, self.settings.top_quantiles_to_drop_per_net)
        return cautious - self.temperature.value() * log_prob[:, None]

    def _sample(self, observation: dict[str, Array], shared: dict[str, Any], draw: int) -> tuple[Array, Array]:
        distribution = self.policy.step(self.actor, shared["statistics"], observation).distribution
        return distribution.sample_with_log_prob(counted_noise(self._seed, 2 * self.optimizer.count + draw))
