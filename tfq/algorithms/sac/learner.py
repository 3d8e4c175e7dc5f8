"""The update of SAC."""

import math

from tfq.algorithms.critics import Critics
from tfq.algorithms.learner import Clock, Learner, Update, every, when
from tfq.algorithms.sac.settings import SACSettings
from tfq.algorithms.variables import Part
from tfq.core.spec import EnvSpec
from tfq.data.buffer import Batch
from tfq.losses.returns import lowest_quantiles
from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.distributions import SquashedGaussian
from tfq.nn.heads import actor_head
from tfq.nn.network import Arrays
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy


class Temperature(Part):
    """The weight of entropy: fixed, or learned so that the policy's entropy meets a target."""

    def __init__(self, ent_coef: float | str, target_entropy: float) -> None:
        self._fixed = None if isinstance(ent_coef, str) else ent_coef
        self._target_entropy = target_entropy
        self.log = tf.Variable(math.log(float(str(ent_coef).partition("_")[2] or 1)))
        self.optimizer = Adam(self.log)

    def value(self) -> Array:
        return tf.exp(self.log) if self._fixed is None else tf.constant(self._fixed)

    def adapt(self, entropy: Array, learning_rate: Array) -> None:
        if self._fixed is None:
            self.optimizer.step(entropy - self._target_entropy, learning_rate)


class SACLearner(Learner):
    settings: SACSettings

    def __init__(self, settings: SACSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        if settings.n_quantiles > 1:
            self._refuse_own("value_loss", SACLearner, "n_quantiles is above 1")
        head = actor_head(self.body, SquashedGaussian)
        self.critics = Critics(
            self.body, settings.n_critics, settings.tau, settings.max_grad_norm, settings.n_quantiles
        )
        self.policy = Policy(self.body, head, self.critics.online)
        self.optimizer = Adam(self.policy.network.weights, settings.max_grad_norm)
        target_entropy = -spec.actions.width if settings.target_entropy is None else settings.target_entropy
        self.temperature = Temperature(settings.ent_coef, target_entropy)

    def update(self, batch: Batch, clock: Clock) -> Update:
        critics, temperature = self.critics, self.temperature.value()
        fitted = critics.fit(batch, self._soft_value(batch.next_observation), self.value_loss, clock.learning_rate)

        with tf.GradientTape() as tape:
            choice, log_prob = self._sample(batch.observation, draw=1)
            q = critics.values(critics.online, batch.observation, choice)
            value = tf.reduce_min(q, (1, 2)) if self.settings.n_quantiles == 1 else tf.reduce_mean(q, (1, 2))
            actor_loss = tf.reduce_mean(self.policy_loss(value, log_prob, temperature))
        self.optimizer.step(tape.gradient(actor_loss, self.policy.network.weights), clock.learning_rate)

        log_prob_mean = tf.reduce_mean(log_prob)
        # A policy that is held cannot answer a change of temperature, which would then run away.
        self.temperature.adapt(-log_prob_mean, clock.learning_rate * (self.freedom(clock) if self.is_held else 1))
        when(every(self.settings.target_update_interval, self.optimizer.count), critics.update_target)
        metrics = {"actor_loss": actor_loss, "ent_coef": temperature, "log_prob_mean": log_prob_mean}
        return fitted._replace(metrics={**fitted.metrics, **metrics})

    def td_errors(self, batch: Batch) -> Array:
        return self.critics.errors(batch, self._soft_value(batch.next_observation))

    def value_loss(self, error: Array) -> Array:
        """For each sample and critic, of the target minus the Q-value."""
        return tf.square(error)

    def policy_loss(self, value: Array, log_prob: Array, temperature: Array) -> Array:
        return temperature * log_prob - value

    def _soft_value(self, observation: Arrays) -> Array:
        choice, log_prob = self._sample(observation, draw=0)
        q = self.critics.values(self.critics.target, observation, choice)
        if self.settings.n_quantiles == 1:
            cautious = tf.reduce_min(q, 1)
        else:
            cautious = lowest_quantiles(q, self.settings.top_quantiles_to_drop_per_net)
        return cautious - self.temperature.value() * log_prob[:, None]

    def _sample(self, observation: Arrays, draw: int) -> tuple[Array, Array]:
        distribution = self.policy.step(observation).distribution
        return distribution.sample_with_log_prob(self.noise(2 * self.optimizer.count + draw))
