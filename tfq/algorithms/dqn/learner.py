"""The update of DQN."""

import numpy as np

from tfq.algorithms.dqn.settings import DQNSettings
from tfq.algorithms.learner import Clock, Learner, Minibatches, Update, when
from tfq.losses.distributional import categorical_error, quantile_error
from tfq.losses.imitation import conservative_gap
from tfq.losses.objectives import huber, importance_weighted
from tfq.losses.returns import q_learning_error
from tfq.nn.distributions import ActionValues
from tfq.nn.heads import q_head
from tfq.nn.network import Arrays, Network
from tfq.nn.optimizers import Adam, move_towards
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec

# In scaled rewards.
_MARGIN = 0.02


class DQNLearner(Learner):
    """Holds the networks and the update of DQN."""

    settings: DQNSettings

    def __init__(self, settings: DQNSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        atoms = {"none": 0, "categorical": settings.n_atoms, "quantile": settings.n_quantiles}[settings.distributional]
        if atoms:
            self._refuse_own("value_loss", DQNLearner, f"distributional is {settings.distributional}")
        self._support = np.linspace(settings.v_min, settings.v_max, settings.n_atoms, dtype=np.float32)
        head = q_head(
            self.body, settings.dueling, atoms, self._support if settings.distributional == "categorical" else None
        )
        self.policy = Policy(self.body, head._replace(noisy_std=settings.noisy * settings.noisy_std))
        self.online, self.target = self.policy.network, self.policy.network.clone()
        self.optimizer = Adam(
            self.online.weights, settings.max_grad_norm, settings.adam_epsilon, weight_decay=settings.weight_decay
        )
        self.start = self.online.clone() if self.is_held else None
        self.syncs = tf.Variable(0, dtype=tf.int64)

    def prepare(self, drawn: Batch, clock: Clock) -> Minibatches:
        """Applies the target syncs that fell due since the last block. The online network stood still meanwhile."""
        due = clock.step // self.settings.target_update_interval
        missed = tf.cast(due - self.syncs, tf.float32)
        share = 1 - (1 - self.settings.tau) ** missed
        when(missed > 0, lambda: move_towards(self.target.weights, self.online.weights, share))
        self.syncs.assign(due)
        return super().prepare(drawn, clock)

    def update(self, batch: Batch, clock: Clock) -> Update:
        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            losses, errors, values = self._assess(batch)
            if self.start:
                losses += (1 - self.freedom(clock)) * self._departure(self.start, batch, values)
            loss = importance_weighted(losses, batch.weight)
        self.optimizer.step(tape.gradient(loss, self.online.weights), clock.learning_rate)
        return Update({"loss": loss}, errors, values={"q_mean": tf.reduce_mean(tf.reduce_max(values.q_values, 1))})

    def td_errors(self, batch: Batch) -> Array:
        return self._assess(batch)[1]

    def value_loss(self, error: Array) -> Array:
        """Returns each sample's loss. `error` is its target minus its Q-value."""
        return huber(error) if self.settings.loss == "huber" else error**2

    def _departure(self, start: Network, batch: Batch, values: ActionValues) -> Array:
        """Keeps the starting policy's action on top while the values settle (after Hester et al. 2018)."""
        choice = self.policy.step(batch.observation, network=start).distribution.greedy()
        return conservative_gap(values, choice, _MARGIN)

    def _assess(self, batch: Batch) -> tuple[Array, Array, ActionValues]:
        """Each sample's loss, its error for the priorities, and its Q-values."""
        settings = self.settings
        values_t = self._values(self.online, batch.observation, draw=0)
        target_tp1 = self._values(self.target, batch.next_observation, draw=1)
        selector_tp1 = self._values(self.online, batch.next_observation, draw=2) if settings.double else target_tp1
        step = batch.action[:, 0], batch.reward, batch.discount
        if settings.distributional == "categorical":
            losses = errors = categorical_error(values_t.atoms, *step, target_tp1.atoms, selector_tp1, self._support)
        elif settings.distributional == "quantile":
            losses = errors = quantile_error(values_t.atoms, *step, target_tp1.atoms, selector_tp1)
        else:
            errors = q_learning_error(values_t.q_values, *step, target_tp1.q_values, selector_tp1)
            losses = self.value_loss(errors)
        return losses, errors, values_t

    def _values(self, network: Network, observation: Arrays, draw: int) -> ActionValues:
        size = network.noise.size
        draws = self.noise(3 * self.optimizer.count + draw).normal(tf.zeros(size)) if size else None
        return self.policy.step(observation, network=lambda inputs: network(inputs, draws)).distribution
