"""The twin critics of SAC and TD3, with their targets and their optimizer."""

from collections.abc import Callable

from tfq.algorithms.learner import Update
from tfq.algorithms.variables import Part
from tfq.data.buffer import Batch
from tfq.losses.objectives import importance_weighted, quantile_huber
from tfq.losses.returns import bootstrap
from tfq.nn.arrays import Array
from tfq.nn.backend import tf
from tfq.nn.body import Body
from tfq.nn.heads import twin_critic_model
from tfq.nn.network import Arrays, Network
from tfq.nn.optimizers import Adam, move_towards


class Critics(Part):
    """Values are `[N, 2, quantiles]`. A plain critic is one with a single quantile."""

    def __init__(self, body: Body, count: int, tau: float, max_grad_norm: float | None, quantiles: int = 1) -> None:
        self._body, self._tau = body, tau
        self.online = Network(twin_critic_model(body, count, quantiles))
        self.target = self.online.clone()
        self.optimizer = Adam(self.online.weights, max_grad_norm)

    def values(self, network: Network, observation: Arrays, choice: Array) -> Array:
        twins = network(self._body.inputs(observation) | {"choice": choice})
        return tf.stack([twins["q1"], twins["q2"]], 1)

    def errors(self, batch: Batch, value_tp1: Array) -> Array:
        return _error_sizes(self.values(self.online, batch.observation, batch.action), _targets(batch, value_tp1))

    def fit(self, batch: Batch, value_tp1: Array, loss_of: Callable[[Array], Array], learning_rate: Array) -> Update:
        """One step towards the targets that `value_tp1`, `[N, atoms]`, gives. `loss_of` is for a plain critic."""
        targets = _targets(batch, value_tp1)
        with tf.GradientTape() as tape:
            q_t = self.values(self.online, batch.observation, batch.action)
            losses = loss_of(targets - q_t[..., 0]) if q_t.shape[-1] == 1 else quantile_huber(q_t, targets)
            loss = importance_weighted(tf.reduce_mean(losses, 1), batch.weight)
        self.optimizer.step(tape.gradient(loss, self.online.weights), learning_rate)
        expected = tf.reduce_mean(q_t, (1, 2))
        values = {"q_mean": tf.reduce_mean(expected), "q_std": tf.math.reduce_std(expected)}
        return Update({"critic_loss": loss}, _error_sizes(q_t, targets), values)

    def update_target(self) -> None:
        move_towards(self.target.weights, self.online.weights, self._tau)


def _targets(batch: Batch, value_tp1: Array) -> Array:
    return bootstrap(batch.reward[:, None], batch.discount[:, None], value_tp1)


def _error_sizes(q_t: Array, targets: Array) -> Array:
    return tf.reduce_mean(tf.abs(tf.reduce_mean(q_t, 2) - tf.reduce_mean(targets, 1, keepdims=True)), 1)
