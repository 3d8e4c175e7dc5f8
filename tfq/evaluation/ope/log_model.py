"""One fitted model of a log, which values many policies cheaply and alike, however long the episodes are."""

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.fqe import fitted_q, folds_of
from tfq.evaluation.ope.fqe_tabular import recurring_states
from tfq.evaluation.ope.holdout import discounted_returns
from tfq.evaluation.ope.importance_sampling import PointEstimate
from tfq.evaluation.ope.target_policy import target_of
from tfq.policies.policy import InferencePolicy
from tfq.regression.action_values import LinearQ, Steps
from tfq.regression.advantages import Advantages
from tfq.regression.features import Inputs, count_inputs
from tfq.regression.options import Options

_MOST_ROWS, _MOST_INPUT_CELLS, _MOST_BACKED_UP = 50_000, 30_000_000, 10_000_000
# What an action brings about later than this is not seen.
_MOST_BACKUPS = 300


def affordable_part(log: Dataset) -> Dataset:
    """Returns the log, or a sample of its episodes that a `LogModel` can take."""
    backups, inputs = _backups(log), max(count_inputs(log.spec.observations), 1)
    share = min(_MOST_ROWS, _MOST_INPUT_CELLS / inputs, _MOST_BACKED_UP / backups) / len(log.reward)
    if share >= 0.9:
        return log
    return log.of_episodes(np.random.default_rng(0).permutation(log.episodes) < max(share * log.episodes, 1))


class LogModel:
    """Its estimates are for choosing among policies. Nothing checks its fit, so the gate never relies on them.

    They are doubly robust where decisions stand alone and have probabilities, and else from marginalised weights.
    """

    def __init__(self, log: Dataset, gamma: float) -> None:
        self.log, self._gamma, random = log, gamma, np.random.default_rng(0)
        self._rows = rows = np.flatnonzero(log.real)
        inputs = Inputs.of(log.spec.observations, log.observation)
        # Smooth features cannot tell hundreds of states apart, where a table can.
        self._is_tabular = bool(inputs.codes) and not log.is_one_step and recurring_states(log) is not None
        self._unit = float(log.reward[rows].std(dtype=float)) or 1.0
        steps = Steps(rows, log.choice[rows], log.reward[rows] / self._unit, gamma * ~log.terminated[rows])
        self._options = Options(log.spec.actions, log.choice[rows], random)
        # After the last decision of an episode that was cut off, the logger is taken to repeat it.
        logged = np.where(log.has_action[:, None], log.choice, np.roll(log.choice, 1, 0))
        q = LinearQ(inputs.numbers, steps, self._options, random)
        self._advantages = Advantages(q, steps, self._options.features_of(logged), _backups(log))

    def choices_of(self, policy: InferencePolicy, rival: str | None = None) -> np.ndarray:
        """`rival` is as `target_of` takes it."""
        return np.asarray(target_of(policy, self.log, False, rival).choices[:, 0])

    def gain(self, choices: np.ndarray) -> PointEstimate:
        """Returns how much more than the logger a policy earns that makes these choices, one for each row."""
        log, rows, advantages = self.log, self._rows, self._advantages
        if self._is_tabular:
            return self._tabular_gain(choices)
        actions = self._options.features_of(choices)
        visits = advantages.visits(actions, log.ages, log.has_action * self._gamma ** log.ages.astype(float))
        gains, weights = visits * advantages.of(actions), advantages.weights(visits, actions)
        estimate = gains.sum()
        if log.is_one_step and log.probability is not None and log.spec.actions.is_discrete:
            ratios = (choices[rows] == log.choice[rows]).all(1) / log.probability[rows]
            weights = ratios / (ratios.sum() or 1) - 1 / len(rows)
            estimate += weights @ advantages.errors
        gains[rows] += weights * advantages.errors
        shares = log.sum_by_episode(gains) * self._unit
        worth = log.episodes / log.design_effect
        return PointEstimate(float(estimate) * self._unit, shares - shares.mean(), worth, clusters=log.clusters)

    def _tabular_gain(self, choices: np.ndarray) -> PointEstimate:
        returns = discounted_returns(self.log, self._gamma)
        shares = np.bincount(folds_of(self.log), (returns - returns.mean()) / len(returns))
        ours = fitted_q(self.log, choices[:, None], self._gamma).figure
        return ours.minus(PointEstimate(float(returns.mean()), shares, len(shares)))


def _backups(log: Dataset) -> int:
    return min(int(log.ages[log.has_action].max()) + 1, _MOST_BACKUPS)
