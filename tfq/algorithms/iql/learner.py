"""The update of IQL."""

from tfq.algorithms.common.critics import Critics
from tfq.algorithms.iql.settings import IQLSettings
from tfq.algorithms.learner import Clock, LogLearner, Update
from tfq.losses.imitation import capped_weights, imitation_loss, relative_weights
from tfq.losses.objectives import expectile_loss
from tfq.losses.returns import bootstrap
from tfq.nn.distributions import Distribution
from tfq.nn.heads import imitating_head, value_model
from tfq.nn.network import Arrays, Network
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec


class IQLLearner(LogLearner):
    settings: IQLSettings

    def __init__(self, settings: IQLSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        head = imitating_head(self.body)
        self.critics = Critics(self.body, 2, settings.tau, settings.max_grad_norm)
        self.policy, self.value = Policy(self.body, head, self.critics.online), Network(value_model(self.body))
        self.optimizer = Adam(self.policy.network.weights, settings.max_grad_norm)
        self.value_optimizer = Adam(self.value.weights, settings.max_grad_norm)
        # Only separate options can tie at the cap. A mean of amounts would be drawn to the middle by lower weights.
        self._is_relative = settings.relative_weights and bool(spec.actions.discrete)

    def update(self, batch: Batch, clock: Clock) -> Update:
        critics, rate = self.critics, clock.learning_rate
        q_t = tf.reduce_min(critics.values(critics.target, batch.observation, batch.action), (1, 2))
        with self.body.learning(self.value, clock.updates), tf.GradientTape() as tape:
            advantage = q_t - self._value(batch.observation)
            value_loss = tf.reduce_mean(expectile_loss(advantage, self.settings.expectile))
        self.value_optimizer.step(tape.gradient(value_loss, self.value.weights), rate)

        evenly = batch._replace(weight=tf.ones_like(batch.weight))
        fitted = critics.fit(evenly, self._value(batch.next_observation)[:, None], tf.square, rate)
        critics.update_target()

        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            distribution = self.policy.step(batch.observation).distribution
            with tape.stop_recording():
                weight = self._weights(batch, advantage, q_t, distribution)
            losses = imitation_loss(distribution, batch.action)
            actor_loss = tf.reduce_mean(batch.weight * weight * losses)
        self.optimizer.step(tape.gradient(actor_loss, self.policy.network.weights), rate)
        return fitted._replace(metrics={**fitted.metrics, "value_loss": value_loss, "actor_loss": actor_loss})

    def _weights(self, batch: Batch, advantage: Array, q_t: Array, distribution: Distribution) -> Array:
        def exponent(advantages: Array) -> Array:
            # In units of their own spread, so that one temperature suits rewards of any size.
            standard = tf.math.divide_no_nan(advantages - tf.reduce_mean(advantage), tf.math.reduce_std(advantage))
            return standard / self.settings.temperature

        if not self._is_relative:
            return capped_weights(exponent(advantage))
        choice = distribution.greedy()
        q_own = tf.reduce_min(self.critics.values(self.critics.target, batch.observation, choice), (1, 2))
        return relative_weights(exponent(advantage), exponent(advantage + q_own - q_t))

    def targets(self, batch: Batch) -> Array:
        return bootstrap(batch.reward, batch.discount, self._value(batch.next_observation))

    def held_out_errors(self, batch: Batch, targets: Array) -> Array:
        q_t = self.critics.values(self.critics.online, batch.observation, batch.action)
        return tf.square(targets - tf.reduce_mean(q_t, (1, 2)))

    def _value(self, observation: Arrays) -> Array:
        return self.value(self.body.inputs(observation))["value"][:, 0]
