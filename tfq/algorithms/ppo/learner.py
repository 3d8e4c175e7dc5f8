"""The update of PPO."""

from tfq.algorithms.common.minibatches import Rows
from tfq.algorithms.common.on_policy import ActorCriticLearner
from tfq.algorithms.learner import Clock, Minibatches, Update, when
from tfq.algorithms.ppo.settings import PPOSettings
from tfq.losses.objectives import clipped_surrogate, mean_where
from tfq.nn.optimizers import Adam
from tfq.nn.runtime.arrays import Array, clip
from tfq.nn.runtime.backend import tf
from tfq.replay.on_policy import Trajectory
from tfq.spaces.spec import EnvSpec


class PPOLearner(ActorCriticLearner):
    """Holds the networks and the update of PPO."""

    settings: PPOSettings

    def __init__(self, settings: PPOSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        self.optimizer = Adam(self.policy.network.weights, settings.max_grad_norm, epsilon=1e-5)
        self.within_kl = tf.Variable(True)

    def prepare(self, drawn: Trajectory, clock: Clock) -> Minibatches:
        self.within_kl.assign(True)
        return super().prepare(drawn, clock)

    def update(self, batch: Rows, clock: Clock) -> Update:
        settings, real, targets, advantage = self.settings, batch.real, batch.targets, self._advantage(batch)
        clip_range, reach = clock.scheduled["clip_range"], clock.scheduled["clip_range_vf"]
        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            decision = self.policy.step(batch.observation, batch.state, batch.first)
            log_ratio = tf.where(real, decision.distribution.log_prob(batch.choice) - targets.old_log_prob, 0.0)
            ratio, value = tf.exp(log_ratio), decision.value
            if reach is not None:
                value = clip(value, targets.old_value - reach, targets.old_value + reach)
            policy_loss = mean_where(real, self.policy_loss(ratio, advantage, clip_range))
            value_loss = mean_where(real, self.value_loss(targets.value - value))
            entropy_loss = -mean_where(real, decision.distribution.entropy())
            loss = policy_loss + settings.vf_coef * value_loss + settings.ent_coef * entropy_loss
        gradient = tape.gradient(loss, self.policy.network.weights)
        approx_kl = mean_where(real, ratio - 1 - log_ratio)

        taken = tf.cast(self.within_kl, tf.float32)
        when(self._may_go_on(approx_kl), lambda: self.optimizer.step(gradient, clock.learning_rate))

        metrics = {
            "loss": loss,
            "policy_gradient_loss": policy_loss,
            "value_loss": value_loss,
            "entropy_loss": entropy_loss,
            "approx_kl": approx_kl,
            "clip_fraction": mean_where(real, tf.cast(tf.abs(ratio - 1) > clip_range, tf.float32)),
        }
        if self.costs:
            metrics |= self.costs.fit(batch, decision.state, clock)
        return Update(metrics | self._spread(decision, batch), taken=taken)

    def policy_loss(self, ratio: Array, advantage: Array, clip_range: Array) -> Array:
        """Returns each row's loss. `ratio` is the new probability of its action divided by the old one."""
        return clipped_surrogate(ratio, advantage, clip_range)

    def _may_go_on(self, approx_kl: Array) -> Array | bool:
        """Once the policy has moved too far, the rest of this rollout's updates are dropped."""
        if self.settings.target_kl is None:
            return True
        # The margin of 1.5 is Stable-Baselines3's.
        return self.within_kl.assign(self.within_kl & (approx_kl <= 1.5 * self.settings.target_kl))
