"""The update of a network that imitates a teacher's choices."""

from tfq.algorithms.common.teaching import TeachingSettings
from tfq.algorithms.learner import Clock, LogLearner, Update
from tfq.losses.imitation import imitation_loss, mismatch
from tfq.nn.heads import imitating_head
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec


class Student(LogLearner):
    settings: TeachingSettings
    imitates = True

    def __init__(self, settings: TeachingSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        self.policy = Policy(self.body, imitating_head(self.body))
        self.optimizer = Adam(self.policy.network.weights, settings.max_grad_norm)

    def update(self, batch: Batch, clock: Clock) -> Update:
        network = self.policy.network
        with self.body.learning(network, clock.updates), tf.GradientTape() as tape:
            distribution = self.policy.step(batch.observation).distribution
            loss = tf.reduce_mean(batch.weight * imitation_loss(distribution, batch.action))
            penalised = loss + self.settings.sparsity * self._use_of_inputs()
        self.optimizer.step(tape.gradient(penalised, network.weights), clock.learning_rate)
        return Update({"loss": loss, "mismatch": tf.reduce_mean(mismatch(distribution, batch.action))})

    def _use_of_inputs(self) -> Array:
        """The group lasso (Yuan and Lin 2006). Without it, a network learns rows by their useless columns."""
        network = self.policy.network
        weights = dict(zip(network.names, network.split(network.weights), strict=True))
        if (kernel := weights.get("pi_0/kernel")) is None:
            return 0.0
        return tf.reduce_sum(tf.sqrt(tf.reduce_sum(tf.square(kernel), 1) + 1e-8))

    def targets(self, batch: Batch) -> Array:
        return batch.action

    def held_out_errors(self, batch: Batch, targets: Array) -> Array:
        return mismatch(self.policy.step(batch.observation).distribution, targets)
