"""The update of SAC."""

import math
from functools import partial

from tfq.algorithms.common.cost_critics import CostCritics
from tfq.algorithms.common.critics import CROSSQ_MOMENTUM, Critics
from tfq.algorithms.common.variables import Part
from tfq.algorithms.learner import Clock, Learner, Update, every, when
from tfq.algorithms.sac.settings import SACSettings
from tfq.losses.returns import lowest_quantiles
from tfq.nn.distributions import Categorical, Noise, SquashedGaussian
from tfq.nn.heads import actor_head
from tfq.nn.optimizers import Adam
from tfq.nn.policy import Policy
from tfq.nn.runtime.arrays import Array
from tfq.nn.runtime.backend import tf
from tfq.replay.batches import Batch
from tfq.spaces.spec import EnvSpec

_OF_ACTOR = ("actor_loss", "log_prob_mean")


class Temperature(Part):
    """The weight of entropy: fixed, or learned so that the policy's entropy meets a target."""

    def __init__(self, ent_coef: float | str) -> None:
        self._fixed = None if isinstance(ent_coef, str) else ent_coef
        self.log = tf.Variable(math.log(float(str(ent_coef).partition("_")[2] or 1)))
        self.optimizer = Adam(self.log)

    def value(self) -> Array:
        return tf.exp(self.log) if self._fixed is None else tf.constant(self._fixed)

    def adapt(self, surplus: Array, learning_rate: Array) -> None:
        """`surplus` is by how much the entropy exceeds its target."""
        if self._fixed is None:
            self.optimizer.step(surplus, learning_rate)


class SACLearner(Learner):
    """Holds the networks and the update of SAC."""

    settings: SACSettings

    def __init__(self, settings: SACSettings, spec: EnvSpec) -> None:
        super().__init__(settings, spec)
        if settings.n_quantiles > 1:
            self._refuse_own("value_loss", SACLearner, "n_quantiles is above 1")
        kind = Categorical if spec.actions.space == "Discrete" else SquashedGaussian
        head = actor_head(self.body, kind, settings.log_std_init if settings.use_sde else None)
        tau, limit = None if settings.crossq else settings.tau, settings.max_grad_norm
        self.critics = Critics(self.body, settings.n_critics, tau, limit, settings.n_quantiles, averages=True)
        self.policy = Policy(self.body, head, self.critics.for_export)
        self.optimizer = Adam(self.policy.network.weights, limit, momentum=CROSSQ_MOMENTUM if settings.crossq else 0.9)
        self.temperature = Temperature(settings.ent_coef)
        self.costs = CostCritics(self.body, settings) if settings.enforced_budget else None
        # The latest, where most updates leave the actor alone.
        self.of_actor = {name: tf.Variable(0.0) for name in _OF_ACTOR if settings.policy_delay > 1}

    def update(self, batch: Batch, clock: Clock) -> Update:
        critics, temperature, count = self.critics, self.temperature.value(), self.critics.optimizer.count.read_value()
        choice, log_prob = self._sample(self.policy.step(batch.next_observation).distribution, self.noise(2 * count))
        worth = partial(self._soft_value, log_prob=log_prob)
        if self.settings.crossq:
            fitted = critics.fit_jointly(batch, choice, worth, self.value_loss, clock.learning_rate)
        else:
            value_tp1 = worth(critics.values(critics.target, batch.next_observation, choice))
            fitted = critics.fit(batch, value_tp1, self.value_loss, clock.learning_rate)
        metrics = {**fitted.metrics, "ent_coef": temperature} | (
            self.costs.fit(batch, choice, clock) if self.costs else {}
        )

        update_actor = partial(self._update_actor, batch, clock, temperature, self.noise(2 * count + 1))
        if self.of_actor:
            is_due = every(self.settings.policy_delay, count + 1)
            when(is_due, lambda: [self.of_actor[name].assign(value) for name, value in update_actor().items()])
            metrics |= {name: variable.read_value() for name, variable in self.of_actor.items()}
        else:
            metrics |= update_actor()
        when(every(self.settings.target_update_interval, count + 1), self._update_targets)
        return fitted._replace(metrics=metrics)

    def td_errors(self, batch: Batch) -> Array:
        critics = self.critics
        choice, log_prob = self._sample(
            self.policy.step(batch.next_observation).distribution, self.noise(2 * critics.optimizer.count)
        )
        return critics.errors(
            batch, self._soft_value(critics.values(critics.target, batch.next_observation, choice), log_prob)
        )

    def value_loss(self, error: Array) -> Array:
        """Returns the loss for each sample and critic. `error` is the target minus the Q-value."""
        return tf.square(error)

    def policy_loss(self, value: Array, log_prob: Array, temperature: Array) -> Array:
        """Returns each sample's loss, from the value and the log-probability of the actor's choice."""
        return temperature * log_prob - value

    def _update_actor(self, batch: Batch, clock: Clock, temperature: Array, noise: Noise) -> dict[str, Array]:
        with self.body.learning(self.policy.network, clock.updates), tf.GradientTape() as tape:
            distribution = self.policy.step(batch.observation).distribution
            choice, log_prob = self._sample(distribution, noise)
            q = self.critics.values(self.critics.online, batch.observation, choice)
            value = tf.reduce_min(q, (1, 2)) if self.settings.n_quantiles == 1 else tf.reduce_mean(q, (1, 2))
            if self.costs:
                value -= self.costs.charge(batch.observation, choice, clock)
            loss = tf.reduce_mean(self.policy_loss(value, log_prob, temperature))
        self.optimizer.step(tape.gradient(loss, self.policy.network.weights), clock.learning_rate)

        log_prob_mean = tf.reduce_mean(log_prob)
        # A policy that is held cannot answer a change of temperature, which would then run away.
        rate = clock.learning_rate * (self.freedom(clock) if self.is_held else 1)
        self.temperature.adapt(-log_prob_mean - self._target_entropy(distribution), rate)
        return dict(zip(_OF_ACTOR, (loss, log_prob_mean), strict=True))

    def _update_targets(self) -> None:
        self.critics.update_target()
        if self.costs:
            self.costs.critics.update_target()

    def _target_entropy(self, distribution: SquashedGaussian | Categorical) -> Array:
        """No state can have more than an even choice among its legal actions."""
        given = self.settings.target_entropy
        if not isinstance(distribution, Categorical):
            return -self.policy.spec.actions.width if given is None else given
        most = distribution.most_entropy()
        return tf.reduce_mean(self.settings.entropy_share * most if given is None else tf.minimum(most, given))

    def _soft_value(self, q: Array, log_prob: Array) -> Array:
        if self.settings.n_quantiles == 1:
            cautious = tf.reduce_min(q, 1)
        else:
            cautious = lowest_quantiles(q, self.settings.top_quantiles_to_drop_per_net)
        return cautious - self.temperature.value() * log_prob[:, None]

    def _sample(self, distribution: SquashedGaussian | Categorical, noise: Noise) -> tuple[Array, Array]:
        """Discrete actions need no draw: the critics average over their probabilities (Christodoulou 2019)."""
        if isinstance(distribution, Categorical):
            return distribution.probabilities(), -distribution.entropy()
        return distribution.sample_with_log_prob(noise)
