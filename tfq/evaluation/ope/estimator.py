"""A policy against its rivals on one log, each pair on the episodes that neither has learned from."""

from typing import NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.datasets.leakage.overlap import Overlap
from tfq.evaluation.ope.best_constant import best_constant
from tfq.evaluation.ope.diagnostics import Appraisal
from tfq.evaluation.ope.fqe import folds_of
from tfq.evaluation.ope.holdout import Holdout
from tfq.evaluation.ope.importance_sampling import Figure
from tfq.evaluation.ope.leakage import Leaks, leaks_of
from tfq.evaluation.ope.target_policy import constant_target, target_of
from tfq.evaluation.results import verdict_of
from tfq.policies.backends.baseline import ConstantBackend, constant_name, plain_action
from tfq.policies.policy import InferencePolicy
from tfq.spaces.spec import EnvSpec
from tfq.utils.statistics import Interval

LOGGED = "logged"


class Value(NamedTuple):
    """What a log says of one policy. With doubts, `ci95` is all that the rewards allow."""

    name: str
    estimate: float
    ci95: Interval
    doubts: list[str]


class Difference(NamedTuple):
    """`ci95` holds for any missing outcomes, and `at_worst` for those that suit the rival best."""

    rival: Value
    estimate: float
    ci95: Interval
    at_worst: Figure
    doubts: list[str]
    is_open: bool = False  # whether missing outcomes keep the verdict from holding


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
        leaks = self._leaks_of("the policy", policy)
        self._rivals_leaks = self._leaks_of(*rival or ("", None))
        self.holdout = Holdout(whole, leaks.overlap.is_learned | self._rivals_leaks.overlap.is_learned, gamma)
        self.holdout.notes += leaks.notes + self._rivals_leaks.notes
        self.appraisal = self._appraised(policy, stochastic, leaks.overlap.resemblance)
        self.value = self._value("the policy", self.appraisal, leaks.doubts)

    def against_rival(self) -> Difference:
        assert self._rival
        name, rival = self._rival
        theirs = self._appraised(rival, False, self._rivals_leaks.overlap.resemblance)
        return self._against(name, theirs, self._rivals_leaks.doubts)

    def against_constant(self) -> tuple[object, Difference]:
        """Returns the best single action in the user's terms too."""
        choice, flattery = best_constant(self._whole, self.holdout.gamma)
        log, action = self.holdout.log, plain_action(self._whole.spec.actions, choice)
        theirs = Appraisal(self.holdout, log, constant_target(choice, log), flattery)
        return action, self._against(constant_name(action), theirs, [])

    def against_logged(self) -> Difference:
        log, returns, missing = self.holdout.log, self.holdout.returns, self.holdout.missing
        shares = (returns - returns.mean()) / len(returns)
        if self.appraisal.is_weighted:
            leverage = self.holdout.gamma ** log.ages[missing.rows].astype(float) / len(returns)
            logged = Figure(float(returns.mean()), shares, len(shares), leverage=leverage)
        else:
            shares = np.bincount(folds_of(log), shares)
            logged = Figure(float(returns.mean()), shares, len(shares))
        value = Value(LOGGED, logged.estimate, self.appraisal.interval(logged), [])
        return self._difference(self.appraisal.headline.minus(logged), value)

    def _against(self, name: str, theirs: Appraisal, leaks: list[str]) -> Difference:
        kind = "dr" if self.appraisal.is_weighted and theirs.is_weighted else "fqe"
        figure = self.appraisal.figures[kind].minus(theirs.figures[kind])
        return self._difference(figure, self._value(name, theirs, leaks))

    def _difference(self, figure: Figure, rival: Value) -> Difference:
        ours, missing = self.value, self.holdout.missing
        widest = ours.ci95[0] - rival.ci95[1], ours.ci95[1] - rival.ci95[0]
        doubts = [f"Of {rival.name}: {each}" for each in rival.doubts if each not in ours.doubts] + ours.doubts
        if doubts:
            return Difference(rival, figure.estimate, widest, figure, doubts)
        reach = self.appraisal.possible[1] - self.appraisal.possible[0]
        low, high = np.clip(missing.bounds(figure), -reach, reach).tolist()
        is_open = verdict_of((low, high)) != verdict_of(figure.ci95)
        return Difference(rival, figure.estimate, (low, high), missing.worst(figure), [], is_open)

    def _value(self, name: str, appraisal: Appraisal, leaks: list[str]) -> Value:
        doubts = [*self.holdout.doubts, *leaks, *appraisal.doubts]
        interval = appraisal.possible if doubts else appraisal.interval(appraisal.headline)
        return Value(name, appraisal.headline.estimate, interval, doubts)

    def _leaks_of(self, name: str, policy: InferencePolicy | None) -> Leaks:
        if not (policy and policy.description):
            return Leaks(Overlap.none(self._whole), [], [])
        return leaks_of(policy, _in_terms_of(policy, self._whole, policy.spec), name)

    def _appraised(self, policy: InferencePolicy, stochastic: bool, flattery: float) -> Appraisal:
        log = self.holdout.log
        if isinstance(policy.backend, ConstantBackend) and policy.backend.choice is None:
            choice, flattery = best_constant(self._whole, self.holdout.gamma)
            return Appraisal(self.holdout, log, constant_target(choice, log), flattery)
        own = _in_terms_of(policy, log, self._spaces)
        appraisal = Appraisal(self.holdout, own, target_of(policy, own, stochastic), flattery)
        appraisal.notes += own.remarks[len(log.remarks) :]
        return appraisal


def _in_terms_of(policy: InferencePolicy, log: Dataset, spaces: EnvSpec | None) -> Dataset:
    speaks_table = policy.backend.has_spaces and policy.spec.is_table
    return log.in_terms_of(spaces) if spaces and not speaks_table else log
