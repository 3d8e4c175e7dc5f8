"""The update of behaviour cloning."""

from tfq.algorithms.learner import Clock, LogLearner, Update
from tfq.config.groups import LogSettings
from tfq.losses.imitation import imitation_loss, mismatch
from tfq.nn.distributions import Categorical, factors
from tfq.nn.heads import imitating_head
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec


class BCLearner(LogLearner):
    imitates = True

    def __init__(self, settings: LogSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        self.policy = Policy(self.body, imitating_head(self.body))
        self.optimizer = Adam(self.policy.network.weights, settings.max_grad_norm)

    def update(self, batch: Batch, clock: Clock) -> Update:
        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            distribution = self.policy.step(batch.observation).distribution
            loss = tf.reduce_mean(imitation_loss(distribution, batch.action))
        self.optimizer.step(tape.gradient(loss, self.policy.network.weights), clock.learning_rate)
        return Update({"loss": loss, "mismatch": tf.reduce_mean(mismatch(distribution, batch.action))})

    def targets(self, batch: Batch) -> Array:
        return batch.action

    def held_out_errors(self, batch: Batch, targets: Array) -> Array:
        distribution = self.policy.step(batch.observation).distribution
        return sum(
            (imitation_loss if isinstance(side, Categorical) else mismatch)(side, choice)
            for side, choice in factors(distribution, targets)
        )
