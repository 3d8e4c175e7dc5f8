"""What A2C and PPO share: the policy, the advantages of a rollout, and the loss of the value."""

from typing import NamedTuple

from tfq.algorithms.common.cost_critics import CostValue
from tfq.algorithms.common.minibatches import Rows, by_time, flat, minibatches, unroll
from tfq.algorithms.learner import Clock, Learner, Minibatches
from tfq.config.groups import ActorCriticSettings
from tfq.losses.objectives import mean_where, standardized, variance_where
from tfq.losses.returns import generalized_advantages
from tfq.nn.distributions import Gaussian, Mixed
from tfq.nn.heads import actor_critic_head
from tfq.nn.policy import Decision, Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.on_policy import Trajectory
from tfq.spaces.spec import EnvSpec

# No single step may outweigh its minibatch.
_LARGEST_LOG_WEIGHT = 1.0


class Targets(NamedTuple):
    """What the policy made of each row before it learned from this rollout."""

    old_log_prob: Array
    old_value: Array
    advantage: Array
    value: Array
    lag_weight: Array = 1.0  # how much likelier the choice was to this policy than to the one that acted
    cost_value: Array = ()  # under a cost limit


class ActorCriticLearner(Learner):
    def __init__(self, settings: ActorCriticSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        self.policy = Policy(self.body, actor_critic_head(self.body, settings))
        self.costs = CostValue(self.body, settings, self.policy.state_size) if settings.enforced_budget else None
        self.acted = self.policy.network.clone() if settings.is_overlapping else None

    def prepare(self, drawn: Trajectory, clock: Clock) -> Minibatches:
        real, unrolled = drawn.real, unroll(self.policy, drawn)
        value_t, value_tp1 = by_time(unrolled.value, drawn)
        advantage = generalized_advantages(
            drawn.reward, drawn.discount, real, value_t, value_tp1, self.settings.gae_lambda
        )
        # The last observations have no choice.
        choice = tf.pad(flat(drawn.choice), [(0, real.shape[1]), (0, 0)])
        log_prob, _ = by_time(unrolled.distribution.log_prob(choice), drawn)
        targets = Targets(log_prob, value_t, advantage, advantage + value_t, self._lag_weight(drawn, choice, log_prob))
        spread = variance_where(real, targets.value)
        explained = tf.math.divide_no_nan(spread - variance_where(real, advantage), spread)
        if self.costs:
            advantage, cost_value = self.costs.charged(drawn, unrolled.state, advantage, clock)
            targets = targets._replace(advantage=advantage, cost_value=cost_value)
        return minibatches(drawn, targets, unrolled)._replace(metrics={"explained_variance": explained})

    def value_loss(self, error: Array) -> Array:
        """Returns each row's loss. `error` is its target minus its value."""
        return tf.square(error)

    def _advantage(self, batch: Rows) -> Array:
        advantage = batch.targets.advantage
        advantage = standardized(batch.real, advantage) if self.settings.normalize_advantage else advantage
        return advantage * batch.targets.lag_weight if self.acted else advantage

    def _lag_weight(self, drawn: Trajectory, choice: Array, log_prob: Array) -> Array:
        """Corrects for the weights that acted, while PPO still clips around the newest (Hilton et al. 2022)."""
        if not self.acted:
            return tf.ones_like(log_prob)
        acted, _ = by_time(unroll(self.policy, drawn, self.acted).distribution.log_prob(choice), drawn)
        # The weights from before this block play the next rollout.
        self.acted.weights.assign(self.policy.network.weights)
        return tf.where(drawn.real, tf.exp(tf.minimum(log_prob - acted, _LARGEST_LOG_WEIGHT)), 0.0)

    def _spread(self, decision: Decision, batch: Rows) -> dict[str, Array]:
        if not isinstance(decision.distribution, Gaussian | Mixed):
            return {}
        return {"std": mean_where(batch.real, tf.reduce_mean(tf.exp(decision.distribution.log_std), 1))}
