"""Proximal policy optimization (Schulman et al. 2017)."""

from typing import Any

from tfq.algorithms.actor_critic import actor_critic_policy, assess_rollout, diagnostics, revisit
from tfq.algorithms.exploration import Explore
from tfq.config.settings import PPOSettings
from tfq.config.values import scheduled
from tfq.core.spec import EnvSpec
from tfq.data.rollout_memory import Picks
from tfq.losses.objectives import clipped_surrogate, mean_where
from tfq.nn.arrays import Array, clip
from tfq.nn.backend import tf
from tfq.nn.optimizers import Adam
from tfq.training.updater import Update, when


class PPO:
    def __init__(self, settings: PPOSettings, spec: EnvSpec) -> None:
        self.settings = settings
        self.policy = actor_critic_policy(settings, spec)
        self.weights = self.policy.network.weights
        self.optimizer = Adam(self.weights, settings.max_grad_norm, epsilon=1e-5)
        self.variables = {"weights": self.weights, "optimizer": self.optimizer.variables}
        self._within_kl = tf.Variable(True)

    def explorer(self) -> Explore:
        return Explore()

    def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        self._within_kl.assign(True)
        return assess_rollout(self.policy, shared, self.settings.gae_lambda)

    def update(self, picks: Picks, shared: dict[str, Any]) -> Update:
        settings, progress = self.settings, shared["progress"]
        clip_range = scheduled(settings.clip_range, progress)
        with tf.GradientTape() as tape:
            batch, decision = revisit(self.policy, picks, shared, settings.normalize_advantage)
            log_ratio = tf.where(batch.real, decision.distribution.log_prob(batch.choice) - batch.old_log_prob, 0.0)
            ratio, value = tf.exp(log_ratio), decision.value
            if settings.clip_range_vf is not None:
                reach = scheduled(settings.clip_range_vf, progress)
                value = clip(value, batch.old_value - reach, batch.old_value + reach)
            policy_loss = mean_where(batch.real, clipped_surrogate(ratio, batch.advantage, clip_range))
            value_loss = mean_where(batch.real, tf.square(batch.target - value))
            entropy_loss = -mean_where(batch.real, decision.distribution.entropy())
            loss = policy_loss + settings.vf_coef * value_loss + settings.ent_coef * entropy_loss
        gradient, learning_rate = tape.gradient(loss, self.weights), scheduled(settings.learning_rate, progress)
        approx_kl = mean_where(batch.real, ratio - 1 - log_ratio)

        taken = tf.cast(self._within_kl, tf.float32)
        when(self._may_go_on(approx_kl), lambda: self.optimizer.step(gradient, learning_rate))

        metrics = {
            "loss": loss,
            "policy_gradient_loss": policy_loss,
            "value_loss": value_loss,
            "entropy_loss": entropy_loss,
            "approx_kl": approx_kl,
            "clip_fraction": mean_where(batch.real, tf.cast(tf.abs(ratio - 1) > clip_range, tf.float32)),
        }
        return Update(metrics | diagnostics(decision, batch, shared), taken=taken)

    def _may_go_on(self, approx_kl: Array) -> Array | bool:
        """Once the policy has moved too far, the rest of this rollout's updates are dropped."""
        if self.settings.target_kl is None:
            return True
        # The margin of 1.5 is Stable-Baselines3's.
        return self._within_kl.assign(self._within_kl & (approx_kl <= 1.5 * self.settings.target_kl))
