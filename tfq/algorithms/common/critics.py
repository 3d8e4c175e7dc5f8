"""The twin critics of SAC and TD3, with their targets and their optimizer."""

from collections.abc import Callable
from typing import Any

from tfq.algorithms.common.variables import Part
from tfq.algorithms.learner import Update
from tfq.losses.objectives import importance_weighted, quantile_huber
from tfq.losses.returns import bootstrap
from tfq.nn.heads import twin_critic_model
from tfq.nn.network import Arrays, Network
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.torso import Body
from tfq.replay.batches import Batch

CROSSQ_MOMENTUM = 0.5


class Critics(Part):
    """Values are `[N, 2, quantiles]`. A plain critic is one with a single quantile."""

    def __init__(
        self, body: Body, count: int, tau: float | None, max_grad_norm: float | None, quantiles: int = 1, **form: Any
    ) -> None:
        """Without `tau` they have no targets, as in CrossQ. `form` is for `twin_critic_model`."""
        self._body, self._tau = body, tau
        self.online = Network(twin_critic_model(body, count, quantiles, **form))
        self.target = self.online if tau is None else self.online.clone()
        self.optimizer = Adam(self.online.weights, max_grad_norm, momentum=CROSSQ_MOMENTUM if tau is None else 0.9)

    @property
    def for_export(self) -> Network | None:
        """A recurrent one would need a state of its own from the caller."""
        return None if "state" in self.online.model.input else self.online

    def values(self, network: Network, observation: Arrays, choice: Array) -> Array:
        inputs = self._body.inputs(observation) | {"choice": choice}
        if "state" in inputs:
            # The stored state is the actor's. A critic's own builds up over the burn-in.
            inputs["state"] = tf.zeros_like(inputs["state"])
        twins = network(inputs)
        return tf.stack([twins["q1"], twins["q2"]], 1)

    def errors(self, batch: Batch, value_tp1: Array) -> Array:
        return _error_sizes(self.values(self.online, batch.observation, batch.action), _targets(batch, value_tp1))

    def fit(self, batch: Batch, value_tp1: Array, loss_of: Callable[[Array], Array], learning_rate: Array) -> Update:
        """One step towards the targets that `value_tp1`, `[N, atoms]`, gives. `loss_of` is for a plain critic."""
        targets = _targets(batch, value_tp1)
        return self._step(
            batch, lambda: (self.values(self.online, batch.observation, batch.action), targets), loss_of, learning_rate
        )

    def fit_jointly(
        self,
        batch: Batch,
        choice_tp1: Array,
        worth: Callable[[Array], Array],
        loss_of: Callable[[Array], Array],
        learning_rate: Array,
    ) -> Update:
        """Steps and successors pass as one batch, whose statistics hold both (Bhatt et al. 2024).

        `worth` makes `value_tp1` of the successors' values.
        """
        # What follows a termination may be anything, and must not reach the statistics.
        count = batch.discount.shape[0]
        rows = tf.concat([tf.range(count), tf.range(count) + count * tf.cast(batch.discount > 0, tf.int32)], 0)
        both = {
            name: tf.gather(tf.concat([batch.observation[name], each], 0), rows)
            for name, each in batch.next_observation.items()
        }

        def forward() -> tuple[Array, Array]:
            q = self.values(self.online, both, tf.concat([batch.action, choice_tp1], 0))
            return q[:count], _targets(batch, worth(q[count:]))

        return self._step(batch, forward, loss_of, learning_rate)

    def _step(
        self, batch: Batch, forward: Callable[[], tuple[Array, Array]], loss_of: Callable[[Array], Array], rate: Array
    ) -> Update:
        with self._body.learning(self.online, self.optimizer.count), tf.GradientTape() as tape:
            q_t, targets = forward()
            losses = loss_of(targets - q_t[..., 0]) if q_t.shape[-1] == 1 else quantile_huber(q_t, targets)
            loss = importance_weighted(tf.reduce_mean(losses, 1), batch.weight)
        self.optimizer.step(tape.gradient(loss, self.online.weights), rate)
        expected = tf.reduce_mean(q_t, (1, 2))
        values = {"q_mean": tf.reduce_mean(expected), "q_std": tf.math.reduce_std(expected)}
        return Update({"critic_loss": loss}, _error_sizes(q_t, targets), values)

    def update_target(self) -> None:
        if self._tau is not None:
            move_towards(self.target.weights, self.online.weights, self._tau)


def _targets(batch: Batch, value_tp1: Array) -> Array:
    return bootstrap(batch.reward[:, None], batch.discount[:, None], value_tp1)


def _error_sizes(q_t: Array, targets: Array) -> Array:
    return tf.reduce_mean(tf.abs(tf.reduce_mean(q_t, 2) - tf.reduce_mean(targets, 1, keepdims=True)), 1)
