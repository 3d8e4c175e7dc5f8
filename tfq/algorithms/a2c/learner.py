"""Advantage actor-critic: the synchronous form of Mnih et al. 2016."""

from typing import Any

from tfq.algorithms.actor_critic import actor_critic_policy, assess_rollout, diagnostics, revisit
from tfq.algorithms.exploration import Explore
from tfq.config.settings import A2CSettings
from tfq.config.values import scheduled
from tfq.core.spec import EnvSpec
from tfq.data.rollout_memory import Picks
from tfq.losses.objectives import mean_where
from tfq.nn.backend import tf
from tfq.nn.optimizers import RMSprop
from tfq.training.updater import Update


class A2C:
    def __init__(self, settings: A2CSettings, spec: EnvSpec) -> None:
        self.settings = settings
        self.policy = actor_critic_policy(settings, spec)
        self.weights = self.policy.network.weights
        self.optimizer = RMSprop(self.weights, settings.max_grad_norm, settings.rms_prop_eps, settings.rms_prop_tf_like)
        self.variables = {"weights": self.weights, "optimizer": self.optimizer.variables}

    def explorer(self) -> Explore:
        return Explore()

    def prepare(self, shared: dict[str, Any]) -> dict[str, Any]:
        return assess_rollout(self.policy, shared, self.settings.gae_lambda)

    def update(self, picks: Picks, shared: dict[str, Any]) -> Update:
        settings = self.settings
        with tf.GradientTape() as tape:
            batch, decision = revisit(self.policy, picks, shared, settings.normalize_advantage)
            policy_loss = -mean_where(batch.real, batch.advantage * decision.distribution.log_prob(batch.choice))
            value_loss = mean_where(batch.real, tf.square(batch.target - decision.value))
            entropy_loss = -mean_where(batch.real, decision.distribution.entropy())
            loss = policy_loss + settings.vf_coef * value_loss + settings.ent_coef * entropy_loss
        self.optimizer.step(tape.gradient(loss, self.weights), scheduled(settings.learning_rate, shared["progress"]))
        losses = {"loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy_loss": entropy_loss}
        return Update(losses | diagnostics(decision, batch, shared))
