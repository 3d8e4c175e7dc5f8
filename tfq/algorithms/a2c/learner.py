"""The update of A2C."""

from tfq.algorithms.a2c.settings import A2CSettings
from tfq.algorithms.common.minibatches import Rows
from tfq.algorithms.common.on_policy import ActorCriticLearner
from tfq.algorithms.learner import Clock, Update
from tfq.losses.objectives import mean_where
from tfq.nn.optimizers import RMSprop
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.spaces.spec import EnvSpec


class A2CLearner(ActorCriticLearner):
    """Holds the networks and the update of A2C."""

    settings: A2CSettings

    def __init__(self, settings: A2CSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        weights = self.policy.network.weights
        self.optimizer = RMSprop(weights, settings.max_grad_norm, settings.rms_prop_eps, settings.rms_prop_tf_like)

    def update(self, batch: Rows, clock: Clock) -> Update:
        settings, real, advantage = self.settings, batch.real, self._advantage(batch)
        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            decision = self.policy.step(batch.observation, batch.state, batch.first)
            policy_loss = mean_where(real, self.policy_loss(decision.distribution.log_prob(batch.choice), advantage))
            value_loss = mean_where(real, self.value_loss(batch.targets.value - decision.value))
            entropy_loss = -mean_where(real, decision.distribution.entropy())
            loss = policy_loss + settings.vf_coef * value_loss + settings.ent_coef * entropy_loss
        self.optimizer.step(tape.gradient(loss, self.policy.network.weights), clock.learning_rate)
        losses = {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy_loss": entropy_loss}
        return Update(losses | self._spread(decision, batch))

    def policy_loss(self, log_prob: Array, advantage: Array) -> Array:
        """Returns each row's loss, from the log-probability of its action and that action's advantage."""
        return -(advantage * log_prob)
