"""The twin critics of SAC and TD3, with their targets and their optimizer."""

from typing import Any

from tfq.config.settings import ContinuousSettings
from tfq.data.buffer import Batch
from tfq.losses.objectives import importance_weighted, quantile_huber
from tfq.losses.returns import bootstrap
from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.features import Features
from tfq.nn.heads import twin_critic_model
from tfq.nn.network import Network
from tfq.nn.optimizers import Adam, move_towards


class Critics:
    """Values are `[N, 2, quantiles]`. A plain critic is one with a single quantile."""

    def __init__(self, settings: ContinuousSettings, features: Features, width: int, quantiles: int = 1) -> None:
        self._features, self._tau = features, settings.tau
        self.online = Network(twin_critic_model(features, width, settings, quantiles))
        self.target = self.online.clone()
        self.optimizer = Adam(self.online.weights, settings.max_grad_norm)
        self.variables = {
            "online": self.online.weights,
            "target": self.target.weights,
            "optimizer": self.optimizer.variables,
        }

    def values(self, network: Network, observation: dict[str, Array], choice: Array, shared: dict[str, Any]) -> Array:
        twins = network(self._features(observation, shared["statistics"]) | {"choice": choice})
        return tf.stack([twins["q1"], twins["q2"]], 1)

    def errors(self, batch: Batch, value_tp1: Array, shared: dict[str, Any]) -> Array:
        return _error_sizes(
            self.values(self.online, batch.observation, batch.action, shared), _targets(batch, value_tp1)
        )

    def fit(
        self, batch: Batch, value_tp1: Array, shared: dict[str, Any], rate: Array
    ) -> tuple[dict[str, Array], Array]:
        """One step towards the targets that `value_tp1`, `[N, atoms]`, gives. Returns metrics and TD errors."""
        targets = _targets(batch, value_tp1)
        with tf.GradientTape() as tape:
            q_t = self.values(self.online, batch.observation, batch.action, shared)
            losses = tf.square(q_t[..., 0] - targets) if q_t.shape[-1] == 1 else quantile_huber(q_t, targets)
            loss = importance_weighted(tf.reduce_mean(losses, 1), batch.weight)
        self.optimizer.step(tape.gradient(loss, self.online.weights), rate)
        expected = tf.reduce_mean(q_t, (1, 2)) * shared["reward_scale"]
        metrics = {"critic_loss": loss, "q_mean": tf.reduce_mean(expected), "q_std": tf.math.reduce_std(expected)}
        return metrics, _error_sizes(q_t, targets)

    def update_target(self) -> None:
        move_towards(self.target.weights, self.online.weights, self._tau)


def _targets(batch: Batch, value_tp1: Array) -> Array:
    return bootstrap(batch.reward[:, None], batch.discount[:, None], value_tp1)


def _error_sizes(q_t: Array, targets: Array) -> Array:
    return tf.reduce_mean(tf.abs(tf.reduce_mean(q_t, 2) - tf.reduce_mean(targets, 1, keepdims=True)), 1)
