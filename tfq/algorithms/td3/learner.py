"""The update of TD3."""

from tfq.algorithms.common.critics import Critics
from tfq.algorithms.learner import Clock, Learner, Update, every, when
from tfq.algorithms.td3.settings import TD3Settings
from tfq.nn.distributions import Deterministic
from tfq.nn.heads import actor_head
from tfq.nn.network import Arrays
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array, clip
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec


class TD3Learner(Learner):
    """Holds the networks and the update of TD3."""

    settings: TD3Settings

    def __init__(self, settings: TD3Settings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        head = actor_head(self.body, Deterministic)
        self.critics = Critics(self.body, settings.n_critics, settings.tau, settings.max_grad_norm)
        self.policy = Policy(self.body, head, self.critics.for_export)
        self.actor, self.target_actor = self.policy.network, self.policy.network.clone()
        self.optimizer = Adam(self.actor.weights, settings.max_grad_norm)
        # The latest, since most updates leave the actor alone.
        self.actor_loss = tf.Variable(0.0)

    def update(self, batch: Batch, clock: Clock) -> Update:
        value_tp1 = self._smoothed_value(batch.next_observation)
        fitted = self.critics.fit(batch, value_tp1, self.value_loss, clock.learning_rate)
        actor_is_due = every(self.settings.policy_delay, self.critics.optimizer.count)
        when(actor_is_due, lambda: self._update_actor(batch, clock))
        return fitted._replace(metrics={**fitted.metrics, "actor_loss": self.actor_loss.read_value()})

    def td_errors(self, batch: Batch) -> Array:
        return self.critics.errors(batch, self._smoothed_value(batch.next_observation))

    def value_loss(self, error: Array) -> Array:
        """Returns the loss for each sample and critic. `error` is the target minus the Q-value."""
        return tf.square(error)

    def policy_loss(self, value: Array) -> Array:
        """Returns each sample's loss. `value` is the first critic's value of the actor's choice."""
        return -value

    def _smoothed_value(self, observation: Arrays) -> Array:
        settings, critics = self.settings, self.critics
        choice = self.policy.step(observation, network=self.target_actor).distribution.greedy()
        noise = settings.target_policy_noise * self.noise(critics.optimizer.count.read_value()).normal(choice)
        choice = clip(choice + clip(noise, -settings.target_noise_clip, settings.target_noise_clip), -1.0, 1.0)
        return tf.reduce_min(critics.values(critics.target, observation, choice), 1)

    def _update_actor(self, batch: Batch, clock: Clock) -> None:
        with self.body.learning(self.actor, clock.updates), tf.GradientTape() as tape:
            choice = self.policy.step(batch.observation).distribution.greedy()
            value = self.critics.values(self.critics.online, batch.observation, choice)[:, 0, 0]
            loss = tf.reduce_mean(self.policy_loss(value))
        self.optimizer.step(tape.gradient(loss, self.actor.weights), clock.learning_rate)
        self.actor_loss.assign(loss)
        when(every(self.settings.target_update_interval, self.optimizer.count), self._update_targets)

    def _update_targets(self) -> None:
        self.critics.update_target()
        move_towards(self.target_actor.weights, self.actor.weights, self.settings.tau)
