"""The critics of a budget, and what the policy is charged by them."""

from typing import Any

from tfq.algorithms.common.critics import Critics
from tfq.algorithms.common.lagrangian import COST_SCALE, MULTIPLIER
from tfq.algorithms.common.minibatches import Rows, by_time, flat
from tfq.algorithms.common.variables import Part
from tfq.algorithms.learner import Clock
from tfq.losses.objectives import mean_where
from tfq.losses.returns import generalized_advantages
from tfq.nn.heads import value_model
from tfq.nn.network import Arrays, Network
from tfq.nn.optimizers import Adam
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.nn.torso import Body
from tfq.replay.batches import Batch
from tfq.replay.on_policy import Trajectory


class CostValue(Part):
    """For rollouts. A recurrent policy lends it its state."""

    def __init__(self, body: Body, settings: Any, state_size: int) -> None:
        self._body, self._lambda = body, settings.gae_lambda
        self.network = Network(value_model(body, state_size))
        self.optimizer = Adam(self.network.weights, settings.max_grad_norm)

    def charged(self, drawn: Trajectory, state: Array | None, advantage: Array, clock: Clock) -> tuple[Array, Array]:
        """Returns the advantages less those of cost, and the targets for the value of cost."""
        value_t, value_tp1 = by_time(self._value(tf.nest.map_structure(flat, drawn.observation), state), drawn)
        cost, price = drawn.cost / clock.scheduled[COST_SCALE], clock.scheduled[MULTIPLIER]
        excess = generalized_advantages(cost, drawn.discount, drawn.real, value_t, value_tp1, self._lambda)
        return (advantage - price * excess) / (1 + price), excess + value_t

    def fit(self, batch: Rows, state: Array | None, clock: Clock) -> dict[str, Array]:
        with self._body.learning(self.network, self.optimizer.count), tf.GradientTape() as tape:
            loss = mean_where(batch.real, tf.square(batch.targets.cost_value - self._value(batch.observation, state)))
        self.optimizer.step(tape.gradient(loss, self.network.weights), clock.learning_rate)
        return {"cost_value_loss": loss}

    def _value(self, observation: Arrays, state: Array | None) -> Array:
        return self.network(self._body.inputs(observation) | ({} if state is None else {"state": state}))["value"][:, 0]


class CostCritics(Part):
    """For replay. One critic will do, since the multiplier makes up for a bias."""

    def __init__(self, body: Body, settings: Any) -> None:
        self.critics = Critics(body, 1, settings.tau, settings.max_grad_norm, prefix="cost_", averages=True)

    def fit(self, batch: Batch, choice_tp1: Array, clock: Clock) -> dict[str, Array]:
        critics, cost = self.critics, batch.cost / clock.scheduled[COST_SCALE]
        value_tp1 = critics.values(critics.target, batch.next_observation, choice_tp1)[:, 0]
        fitted = critics.fit(batch._replace(reward=cost), value_tp1, tf.square, clock.learning_rate)
        return {"cost_critic_loss": fitted.metrics["critic_loss"]}

    def charge(self, observation: Arrays, choice: Array, clock: Clock) -> Array:
        return clock.scheduled[MULTIPLIER] * self.critics.values(self.critics.online, observation, choice)[:, 0, 0]
