"""`evaluate --data`: from a source and a log to an estimate."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from tfq.config.columns import columns_of
from tfq.config.values import table_named
from tfq.core.chances import is_uniform
from tfq.core.errors import UsageError
from tfq.core.spec import EnvSpec
from tfq.data.logs.log import Log
from tfq.data.logs.marks import unseen_episodes
from tfq.data.logs.opening import read_log
from tfq.envs.recipe import EnvRecipe
from tfq.envs.turns import player_for
from tfq.evaluation.estimates.appraisal import Appraisal, discounted_returns
from tfq.evaluation.estimates.estimate import Estimate
from tfq.evaluation.estimates.figure import Figure
from tfq.evaluation.estimates.fitted_q import folds_of
from tfq.evaluation.estimates.target import target_of
from tfq.evaluation.loading import Loaded, name_of, opened
from tfq.serving.loaded import LoadedPolicy

LOGGED = "logged"
LONGEST_EPISODE = 100_000


def is_logged(source: Any) -> bool:
    """A path that exists wins, as for `random`."""
    return isinstance(source, str) and source == LOGGED and not os.path.exists(source)


class Evidence(NamedTuple):
    data: str
    columns: Mapping[str, Any] | None
    outcomes: str | None
    gamma: float

    @classmethod
    def of(cls, data: Any, columns: Any, outcomes: Any, gamma: Any) -> Self | None:
        if data is None:
            given = {"columns": columns, "outcomes": outcomes, "gamma": gamma}
            for name in (name for name, value in given.items() if value is not None):
                raise UsageError(f"--{name} only serves --data. Add that, or leave it out.")
            return None
        if gamma is not None and (isinstance(gamma, bool) or not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1)):
            raise UsageError(f"gamma must be from 0 to 1, not {gamma!r:.80}.")
        later = None if outcomes is None else table_named(outcomes, "outcomes")
        return cls(table_named(data, "data"), columns_of(columns), later, 1.0 if gamma is None else float(gamma))


def require_evidence_for(rival: Any, evidence: Evidence | None) -> None:
    if is_logged(rival) and not evidence:
        raise UsageError(f"{LOGGED} stands for the policy behind a log, so give that with --data.")


def estimate(
    policy: Loaded, evidence: Evidence, env: EnvRecipe | None, stochastic: bool, against: Any, timeout: float = 10.0
) -> Estimate:
    """`env` only gives the spaces, where neither the policy nor the log does."""
    with ExitStack() as stack:
        rival = None if against is None or is_logged(against) else stack.enter_context(opened(against, timeout))
        spaces = _spaces(env, [policy, *filter(None, [rival])])
        _require_estimable(spaces)
        log = read_log(evidence.data, evidence.columns, spaces, evidence.outcomes)
        _require_estimable(log.spec)
        if (longest := int(np.diff(log.starts).max()) - 1) > LONGEST_EPISODE:
            raise UsageError(f"{log.name} has an episode of {longest:,} steps, and the limit is {LONGEST_EPISODE:,}.")
        # A pair is judged on the same episodes.
        is_unseen = np.all([_unseen(each, log) for each in filter(None, [policy, rival])], 0)
        ours = _appraised(policy, log, spaces, stochastic, evidence.gamma, is_unseen)
        theirs = rival and _appraised(rival, log, spaces, False, evidence.gamma, is_unseen)
        name = name_of(against, rival) if rival else LOGGED
    returns = discounted_returns(log, evidence.gamma)
    result = Estimate(
        **_said(ours),
        logged_return=float(returns.mean()),
        episodes=int(ours.is_judged.sum()),
        effective_episodes=ours.effective_episodes,
        trusted=not ours.doubts,
        warnings=[*ours.doubts, *ours.notes, *log.remarks],
        estimators={
            key: {"estimate": each.estimate, "ci95": ours.interval(each)} for key, each in ours.figures.items()
        },
    )
    if against is None:
        return result
    if theirs:
        kind = "dr" if ours.is_weighted and theirs.is_weighted else "fqe"
        difference, said = ours.figures[kind].minus(theirs.figures[kind]), _said(theirs)
        more = [f"Of {name}: {each}" for each in theirs.doubts if each not in ours.doubts]
        result = replace(result, trusted=not (ours.doubts or more), warnings=more + result.warnings)
    else:
        logged = _logged(
            returns[ours.is_judged] if ours.is_weighted else returns, None if ours.is_weighted else folds_of(log)
        )
        difference, said = ours.headline.minus(logged), {"estimate": logged.estimate, "ci95": logged.ci95}
    return replace(
        result, against={"name": name} | said, difference=difference.estimate, difference_ci95=difference.ci95
    )


def _require_estimable(spec: EnvSpec | None) -> None:
    if spec and spec.agents:
        raise UsageError(
            "--data cannot estimate a team's return: a log of single agents does not show how the others would answer."
        )
    if spec and spec.observations.lists:
        raise UsageError(f"--data cannot estimate a return from the list {spec.observations.lists[0].label}.")
    if spec and not is_uniform(spec.actions):
        raise UsageError(
            f"--data cannot estimate a return for a {spec.actions.space} action that mixes whole numbers and floats."
        )


def _spaces(env: EnvRecipe | None, policies: list[Loaded]) -> EnvSpec | None:
    if env:
        with closing(player_for(env)) as player:
            return player.spec
    return next((each._spec for each in policies if each._spec and not each._spec.is_table), None)


def _in_terms_of(policy: Loaded, log: Log, spaces: EnvSpec | None) -> Log:
    speaks_table = isinstance(policy, LoadedPolicy) and policy._spec.is_table
    return log.in_terms_of(spaces) if spaces and not speaks_table else log


def _unseen(policy: Loaded, log: Log) -> np.ndarray:
    if isinstance(policy, LoadedPolicy) and policy._description.learned_from:
        return unseen_episodes(_in_terms_of(policy, log, policy._spec), policy._description.learned_from)
    return np.ones(log.episodes, bool)


def _appraised(
    policy: Loaded, log: Log, spaces: EnvSpec | None, stochastic: bool, gamma: float, is_unseen: np.ndarray
) -> Appraisal:
    own = _in_terms_of(policy, log, spaces)
    appraisal = Appraisal(own, target_of(policy, own, stochastic), gamma, is_unseen)
    appraisal.notes += own.remarks[len(log.remarks) :]
    return appraisal


def _said(appraisal: Appraisal) -> dict[str, Any]:
    """In doubt, the interval holds that of every estimator."""
    figures = appraisal.figures.values() if appraisal.doubts else [appraisal.headline]
    lows, highs = zip(*map(appraisal.interval, figures), strict=True)
    return {"estimate": appraisal.headline.estimate, "ci95": (min(lows), max(highs))}


def _logged(returns: np.ndarray, folds: np.ndarray | None) -> Figure:
    shares = (returns - returns.mean()) / len(returns)
    shares = shares if folds is None else np.bincount(folds, shares)
    return Figure(float(returns.mean()), shares, len(shares))
