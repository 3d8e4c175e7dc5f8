"""`evaluate --data`: from a source and a log to an estimate."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from tfq.config.columns import columns_of
from tfq.config.types import table_named
from tfq.datasets.dataset import Dataset
from tfq.datasets.decisions.missing_outcomes import missing_reward_of
from tfq.datasets.read import read_dataset
from tfq.envs.factory import EnvRecipe
from tfq.envs.turns import open_turn_based
from tfq.evaluation.ope.estimator import LOGGED, Difference, Estimator
from tfq.evaluation.results import CANNOT_TELL, verdict_of, with_interval
from tfq.policies.backends.rule import RuleBackend
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import opened
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.statistics import Interval

LONGEST_EPISODE = 100_000
# Of the spread of logged returns.
_NEGLIGIBLE = 0.1

_NAMES = {"fqe": "fitted Q evaluation", "wis": "importance sampling", "dr": "doubly robust"}


class MethodEstimate(TypedDict):
    """What one estimator gives."""

    estimate: float
    ci95: Interval


class RivalEstimate(TypedDict):
    """The estimated return of the rival."""

    name: str
    estimate: float
    ci95: Interval


class ConstantEstimate(TypedDict):
    """The best single action, its estimated return, and the policy's difference from that."""

    action: Any
    estimate: float
    ci95: Interval
    difference: float
    difference_ci95: Interval
    trusted: bool


@dataclass(frozen=True, repr=False)
class Estimate:
    """A policy's score as estimated from a log, which `evaluate` returns for `data`. Printing it gives a table.

    Attributes:
        estimate: The estimated mean return.
        ci95: Its 95% interval.
        logged_return: The mean return of the log's own episodes.
        episodes: The number of logged episodes that it rests on.
        effective_episodes: How many of the policy's own episodes those are worth, if that can be told.
        trusted: Whether the log supports the estimate, and the rival's if there is one.
        warnings: Why it is not trusted, and whatever else should be known.
        estimators: The estimate of each method by itself, by the method's name.
        constant: The best single action, with its estimate and the policy's difference from it.
        against: The rival's estimate, if there is a rival.
        difference: The policy's estimate less the rival's.
        difference_ci95: The 95% interval of `difference`.
    """

    estimate: float
    ci95: tuple[float, float]
    logged_return: float
    episodes: int
    effective_episodes: float | None
    trusted: bool
    warnings: list[str]
    estimators: dict[str, MethodEstimate]
    constant: ConstantEstimate
    against: RivalEstimate | None = None
    difference: float | None = None
    difference_ci95: tuple[float, float] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Returns what `tfq evaluate --json` prints."""
        unasked = () if self.against else ("against", "difference", "difference_ci95")
        return {key: value for key, value in asdict(self).items() if key not in unasked}

    def __repr__(self) -> str:
        worth = "" if self.effective_episodes is None else f", worth {self.effective_episodes:,.1f} of the policy's"
        lines = {
            "episodes": f"{self.episodes:,}{worth}",
            "logged return": f"{self.logged_return:.6g}",
            "estimate": _figure(self.estimate, self.ci95, self.trusted),
        }
        for name, each in self.estimators.items():
            said = with_interval(each["estimate"], each["ci95"]) if self.trusted else f"guesses {each['estimate']:.6g}"
            lines[f"  {name}"] = f"{said}, {_NAMES[name]}"
        constant, is_told = self.constant, self.constant["trusted"]
        lines["constant"] = (
            f"always {constant['action']!r:.80}: {_figure(constant['estimate'], constant['ci95'], is_told)}"
        )
        lines["  difference"] = _difference(constant["difference"], constant["difference_ci95"], is_told)
        if (rival := self.against) and self.difference is not None and self.difference_ci95:
            lines["against"] = f"{rival['name']}: {_figure(rival['estimate'], rival['ci95'], self.trusted)}"
            lines["difference"] = _difference(self.difference, self.difference_ci95, self.trusted)
        lines["trusted"] = "yes" if self.trusted else "no: this log cannot tell"
        return "\n".join(
            [*(f"{key:14}{text}" for key, text in lines.items()), *(f"Warning: {each}" for each in self.warnings)]
        )


def _figure(value: float, interval: Interval, is_trusted: bool) -> str:
    if is_trusted:
        return with_interval(value, interval)
    return f"{CANNOT_TELL}  (it may be from {interval[0]:.6g} to {interval[1]:.6g})"


def _difference(value: float, interval: Interval, is_trusted: bool) -> str:
    return _figure(value, interval, is_trusted) + f": {verdict_of(interval)}" * is_trusted


def is_logged(source: Any) -> bool:
    """A path that exists wins, as for `random`."""
    return isinstance(source, str) and source == LOGGED and not os.path.exists(source)


class EvaluationData(NamedTuple):
    """The log that `--data` names, with the options that say how to read it."""

    data: str
    columns: Mapping[str, Any] | None
    outcomes: str | None
    gamma: float
    missing_reward: float | None

    @classmethod
    def of(cls, data: Any, columns: Any, outcomes: Any, gamma: Any, missing_reward: Any) -> Self | None:
        if data is None:
            given = {"columns": columns, "outcomes": outcomes, "gamma": gamma, "missing-reward": missing_reward}
            if unused := [name for name, value in given.items() if value is not None]:
                raise UsageError(f"--{unused[0]} only serves --data. Add that, or leave it out.")
            return None
        if gamma is not None and (isinstance(gamma, bool) or not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1)):
            raise UsageError(f"gamma must be from 0 to 1, not {gamma!r:.80}.")
        later = None if outcomes is None else table_named(outcomes, "outcomes")
        discount = 1.0 if gamma is None else float(gamma)
        return cls(table_named(data, "data"), columns_of(columns), later, discount, missing_reward_of(missing_reward))

    def read(self, spaces: EnvSpec | None, *policies: InferencePolicy | None) -> Dataset:
        _require_estimable(spaces)
        for_rules = any(each and isinstance(each.backend, RuleBackend) for each in policies)
        log = read_dataset(
            self.data,
            self.columns,
            spaces,
            self.outcomes,
            missing_reward=self.missing_reward,
            keeps_unpaid=True,
            for_rules=for_rules,
        )
        _require_estimable(log.spec)
        if (longest := int(np.diff(log.starts).max()) - 1) > LONGEST_EPISODE:
            raise UsageError(f"{log.name} has an episode of {longest:,} steps, and the limit is {LONGEST_EPISODE:,}.")
        return log


def require_data_for(rival: Any, evidence: EvaluationData | None) -> None:
    if is_logged(rival) and not evidence:
        raise UsageError(f"{LOGGED} stands for the policy behind a log, so give that with --data.")


class Analysis(NamedTuple):
    """An estimate, with what lies behind it."""

    estimate: Estimate
    estimator: Estimator
    constant: Difference
    rival: Difference | None  # unless that is the logged policy


def analyse(
    policy: InferencePolicy,
    evidence: EvaluationData,
    env: EnvRecipe | None,
    stochastic: bool,
    against: Any,
    timeout: float = 10.0,
) -> Analysis:
    """`env` only gives the spaces, where neither the policy nor the log does."""
    with ExitStack() as stack:
        rival = None if against is None or is_logged(against) else stack.enter_context(opened(against, timeout))
        spaces = spaces_for(env, [policy, *filter(None, [rival])])
        log = evidence.read(spaces, policy, rival)
        estimator = Estimator(log, spaces, evidence.gamma, policy, stochastic, (rival.name, rival) if rival else None)
        difference = None if against is None else estimator.against_rival() if rival else estimator.against_logged()
    value, estimates, holdout = estimator.value, estimator.estimates, estimator.holdout
    doubts = (difference or value).doubts or _of_missing_outcomes(estimator, difference)
    action, from_constant = estimator.against_constant()
    result = Estimate(
        estimate=value.estimate,
        ci95=value.ci95,
        logged_return=float(holdout.all_returns.mean()),
        episodes=holdout.log.episodes,
        effective_episodes=estimates.effective_episodes,
        trusted=not doubts,
        warnings=[*doubts, *holdout.notes, *estimates.notes, *log.remarks],
        estimators={
            name: {
                "estimate": each.estimate,
                "ci95": estimates.interval(each) if estimates.is_checked(name) else estimates.possible,
            }
            for name, each in estimates.by_method.items()
        },
        constant={
            "action": action,
            "estimate": from_constant.rival.estimate,
            "ci95": from_constant.rival.ci95,
            "difference": from_constant.estimate,
            "difference_ci95": from_constant.ci95,
            "trusted": not (from_constant.doubts or from_constant.is_open),
        },
    )
    if difference:
        theirs = RivalEstimate(
            name=difference.rival.name, estimate=difference.rival.estimate, ci95=difference.rival.ci95
        )
        result = replace(result, against=theirs, difference=difference.estimate, difference_ci95=difference.ci95)
    return Analysis(result, estimator, from_constant, difference if rival else None)


def _of_missing_outcomes(estimator: Estimator, difference: Difference | None) -> list[str]:
    """Missing outcomes are a doubt if the verdict depends on them, or without a rival, if the estimate mostly does."""
    if difference:
        return [estimator.holdout.missing.doubt] * difference.is_open
    bounded, sampled = np.ptp(estimator.value.ci95), np.ptp(estimator.estimates.headline.ci95)
    is_open = bounded - sampled > max(sampled, _NEGLIGIBLE * estimator.holdout.all_returns.std())
    return [estimator.holdout.missing.doubt] * bool(is_open)


def _require_estimable(spec: EnvSpec | None) -> None:
    if spec and spec.agents:
        raise UsageError(
            "--data cannot estimate a team's return: a log of single agents does not show how the others would answer."
        )


def spaces_for(env: EnvRecipe | None, policies: list[InferencePolicy]) -> EnvSpec | None:
    if env:
        with closing(open_turn_based(env)) as player:
            return player.spec
    return next((each.spec for each in policies if each.backend.has_spaces and not each.spec.is_table), None)
