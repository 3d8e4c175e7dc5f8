"""The update of discrete CQL."""

from tfq.algorithms.cql import CQLSettings
from tfq.algorithms.learner import Clock, LogLearner, Update
from tfq.losses.imitation import conservative_gap
from tfq.losses.returns import bootstrap
from tfq.nn.distributions import ActionValues, pick
from tfq.nn.heads import q_ensemble_head
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec

# Of the maximum. A softer one inflates the values of the log's commonest actions.
_SOFTNESS = 0.5


class CQLLearner(LogLearner):
    settings: CQLSettings

    def __init__(self, settings: CQLSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        self.policy = Policy(self.body, q_ensemble_head(self.body, settings.n_critics))
        self.online, self.target = self.policy.network, self.policy.network.clone()
        self.optimizer = Adam(self.online.weights, settings.max_grad_norm)

    def update(self, batch: Batch, clock: Clock) -> Update:
        targets = self.targets(batch)
        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            values = self.policy.step(batch.observation).distribution
            members = [ActionValues(each, values.mask) for each in tf.unstack(values.atoms, axis=1)]
            q_t = tf.stack([each.value_of(batch.action) for each in members])
            td_loss = tf.reduce_mean(tf.square(targets - q_t))
            # The paper counts in the reward's unit. In that of the TD error, one setting suits rewards of any size.
            unit = tf.stop_gradient(self.settings.conservatism * tf.sqrt(td_loss) + 1e-6)
            gaps = tf.stack([conservative_gap(each, batch.action, _SOFTNESS * unit) for each in members])
            gap = tf.reduce_mean(batch.weight * gaps)
            loss = 0.5 * td_loss + unit * gap
        self.optimizer.step(tape.gradient(loss, self.online.weights), clock.learning_rate)
        move_towards(self.target.weights, self.online.weights, self.settings.tau)
        return Update({"td_loss": td_loss}, values={"q_mean": tf.reduce_mean(q_t), "conservative_gap": gap})

    def targets(self, batch: Batch) -> Array:
        choice_tp1 = self.policy.step(batch.next_observation).distribution.greedy()
        members_tp1 = self.policy.step(batch.next_observation, network=self.target).distribution.atoms
        # Where the log is thin, critics disagree, and a value that fed on itself would draw the policy there.
        value_tp1 = tf.reduce_min(pick(members_tp1, choice_tp1), 1)
        return bootstrap(batch.reward, batch.discount, value_tp1)

    def held_out_errors(self, batch: Batch, targets: Array) -> Array:
        return tf.square(targets - self.policy.step(batch.observation).distribution.value_of(batch.action))
