"""A policy against its rivals on one log, each pair on the episodes that neither has learned from."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.leakage.overlap import Overlap
from tfq.evaluation.ope.best_constant import best_constant
from tfq.evaluation.ope.diagnostics import PolicyEstimates
from tfq.evaluation.ope.fqe import folds_of
from tfq.evaluation.ope.holdout import Holdout
from tfq.evaluation.ope.importance_sampling import PointEstimate
from tfq.evaluation.ope.leakage import Leakage, leakage_of
from tfq.evaluation.ope.target_policy import constant_target, target_of
from tfq.evaluation.results import verdict_of
from tfq.policies.backends.baseline import ConstantBackend, constant_name, plain_action
from tfq.policies.policy import InferencePolicy
from tfq.spaces.spec import EnvSpec
from tfq.utils.statistics import Interval

LOGGED = "logged"


class PolicyValue(NamedTuple):
    """What a log says of one policy. With doubts, `ci95` is all that the rewards allow."""

    name: str
    estimate: float
    ci95: Interval
    doubts: list[str]


class Difference(NamedTuple):
    """`ci95` holds for any missing outcomes, and `at_worst` for those that suit the rival best."""

    rival: PolicyValue
    figure: PointEstimate
    ci95: Interval
    at_worst: PointEstimate
    doubts: list[str]
    is_open: bool = False  # whether missing outcomes keep the verdict from holding

    @property
    def estimate(self) -> float:
        return self.figure.estimate


class Estimator:
    """Judges `policy` on the episodes that neither it nor `rival` has learned from."""

    def __init__(
        self,
        whole: Dataset,
        spaces: EnvSpec | None,
        gamma: float,
        policy: InferencePolicy,
        stochastic: bool = False,
        rival: tuple[str, InferencePolicy] | None = None,
    ) -> None:
        self._whole, self._spaces, self._rival = whole, spaces, rival
        leakage = self._leakage_of("the policy", policy)
        self._rivals_leakage = self._leakage_of(*rival or ("", None))
        self.holdout = Holdout(whole, leakage.overlap.is_learned | self._rivals_leakage.overlap.is_learned, gamma)
        self.holdout.notes += leakage.notes + self._rivals_leakage.notes
        self.estimates = self._estimates_of(policy, stochastic, leakage.overlap.resemblance)
        self.value = self._value("the policy", self.estimates, leakage.doubts)

    def against_rival(self) -> Difference:
        assert self._rival
        name, rival = self._rival
        theirs = self._estimates_of(rival, False, self._rivals_leakage.overlap.resemblance, name)
        return self._against(name, theirs, self._rivals_leakage.doubts)

    def against_unlearned(self, rival: InferencePolicy) -> Difference:
        """For a rival that has seen no reward of this log."""
        return self._against(rival.name, self._estimates_of(rival, False, 0.0), [])

    @cached_property
    def best_constant(self) -> tuple[np.ndarray, float]:
        return best_constant(self._whole, self.holdout.gamma)

    def against_constant(self) -> tuple[object, Difference]:
        """Returns the best single action in the user's terms too."""
        choice, selection_bias = self.best_constant
        log, action = self.holdout.log, plain_action(self._whole.spec.actions, choice)
        theirs = PolicyEstimates(self.holdout, log, constant_target(choice, log), selection_bias)
        return action, self._against(constant_name(action), theirs, [])

    def against_logged(self) -> Difference:
        log, returns, missing = self.holdout.log, self.holdout.returns, self.holdout.missing
        shares = (returns - returns.mean()) / len(returns)
        if self.estimates.is_weighted:
            leverage = self.holdout.gamma ** log.ages[missing.rows].astype(float) / len(returns)
            logged = PointEstimate(
                float(returns.mean()), shares, log.clusters.max() + 1, leverage=leverage, clusters=log.clusters
            )
        else:
            shares = np.bincount(folds_of(log), shares)
            logged = PointEstimate(float(returns.mean()), shares, len(shares))
        value = PolicyValue(LOGGED, logged.estimate, self.estimates.interval(logged), [])
        return self._difference(self.estimates.headline.minus(logged), value)

    def _against(self, name: str, theirs: PolicyEstimates, leakage: list[str]) -> Difference:
        kind = "dr" if self.estimates.is_weighted and theirs.is_weighted else "fqe"
        figure = self.estimates.by_method[kind].minus(theirs.by_method[kind])
        return self._difference(figure, self._value(name, theirs, leakage))

    def _difference(self, figure: PointEstimate, rival: PolicyValue) -> Difference:
        ours, missing = self.value, self.holdout.missing
        widest = ours.ci95[0] - rival.ci95[1], ours.ci95[1] - rival.ci95[0]
        doubts = [f"Of {rival.name}: {each}" for each in rival.doubts if each not in ours.doubts] + ours.doubts
        if doubts:
            return Difference(rival, figure, widest, figure, doubts)
        reach = self.estimates.possible[1] - self.estimates.possible[0]
        low, high = np.clip(missing.bounds(figure), -reach, reach).tolist()
        is_open = verdict_of((low, high)) != verdict_of(figure.ci95)
        return Difference(rival, figure, (low, high), missing.worst(figure), [], is_open)

    def _value(self, name: str, estimates: PolicyEstimates, leakage: list[str]) -> PolicyValue:
        doubts = [*self.holdout.doubts, *leakage, *estimates.doubts]
        interval = estimates.possible if doubts else estimates.interval(estimates.headline)
        return PolicyValue(name, estimates.headline.estimate, interval, doubts)

    def _leakage_of(self, name: str, policy: InferencePolicy | None) -> Leakage:
        if not (policy and policy.description):
            return Leakage(Overlap.none(self._whole), [], [])
        return leakage_of(policy, _in_terms_of(policy, self._whole, policy.spec), name)

    def _estimates_of(
        self, policy: InferencePolicy, stochastic: bool, selection_bias: float, rival: str | None = None
    ) -> PolicyEstimates:
        log = self.holdout.log
        if isinstance(policy.backend, ConstantBackend) and policy.backend.choice is None:
            choice, selection_bias = self.best_constant
            return PolicyEstimates(self.holdout, log, constant_target(choice, log), selection_bias)
        own = _in_terms_of(policy, log, self._spaces)
        estimates = PolicyEstimates(self.holdout, own, target_of(policy, own, stochastic, rival), selection_bias)
        estimates.notes += own.remarks[len(log.remarks) :]
        return estimates


def _in_terms_of(policy: InferencePolicy, log: Dataset, spaces: EnvSpec | None) -> Dataset:
    speaks_table = policy.backend.has_spaces and policy.spec.is_table
    return log.in_terms_of(spaces) if spaces and not speaks_table else log
