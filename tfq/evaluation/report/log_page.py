"""The report of a policy that was judged on a log."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfq.datasets.dataset import Dataset
from tfq.evaluation.ope.estimate import Analysis
from tfq.evaluation.ope.estimator import Difference, Estimator
from tfq.evaluation.report import charts
from tfq.evaluation.report.html import write_html
from tfq.evaluation.report.names import GivenNames, Names
from tfq.evaluation.report.segments import Gain, gains_by_segment, groups_of, segments_in, telling_columns
from tfq.evaluation.report.surrogate.closest import Surrogate, closest_surrogate
from tfq.evaluation.report.trace import MOST_COMPONENTS, PARTS
from tfq.evaluation.report.unknowable import Unknowable, require_inputs_matter
from tfq.policies.policy import InferencePolicy
from tfq.spaces.action_columns import bin_counts, binned
from tfq.spaces.observation_columns import Column

_MOST_EXAMPLES, _MOST_NUMBERS = 10_000, 2**22


class _GainTable(NamedTuple):
    """It has a row for each segment of one input, with its size and its gain over each rival."""

    title: str
    rows: list[tuple[str, int, tuple[Gain | None, ...]]]


def write_log_page(
    path: Path, analysis: Analysis, policy: InferencePolicy, given: GivenNames, roles: Mapping[str, Any]
) -> None:
    """`roles` is the content of the columns file, if there is one."""
    result, estimator = analysis.estimate, analysis.estimator
    log = estimator.estimates.log
    names = Names.of(log.spec, given, next(iter(roles.get("action", ["action"]))))
    columns = names.columns(log.spec.observations)
    decisions = np.flatnonzero(log.has_action)
    # A policy that samples has several draws for each row, in a random order.
    choices = estimator.estimates.target.choices[decisions, 0]
    groups = groups_of(names, choices)
    shown = telling_columns(log, columns, groups)
    segments = [segments_in(log, column, decisions) for column in shown]

    rivals = {"the logged decisions": estimator.against_logged()}
    rivals[f"the best single action, {names.action(estimator.best_constant[0])}"] = analysis.constant
    if analysis.rival:
        rivals = {analysis.rival.rival.name: analysis.rival} | rivals
    comparable = {name: each for name, each in rivals.items() if each.figure.weights and not each.doubts}
    gain_tables = [_gain_table(estimator, column, list(comparable.values())) for column in shown if comparable]
    ends = [
        0,
        *(end for table in gain_tables for *_, gains in table.rows for each in gains if each for end in each.ci95),
    ]

    surrogate = _surrogate_of(policy, log, names, columns, choices)
    unit = "decision" if len(decisions) == log.episodes else "episode"
    doubts = [doubt for each in rivals.values() for doubt in each.doubts]
    doubts += [estimator.holdout.missing.doubt] * any(each.is_open for each in rivals.values())
    write_html(
        path,
        "log_page.html",
        f"What {policy.name} would do",
        log_name=log.name,
        result=result,
        value=estimator.value,
        values={"This policy": estimator.value} | {name: each.rival for name, each in rivals.items()},
        unit=unit,
        reward=roles.get("reward", "") + ", less the cost of its action" * ("cost" in roles),
        gamma=estimator.holdout.gamma,
        decisions=len(decisions),
        rivals=rivals,
        warnings=[each.replace("episode", unit) for each in dict.fromkeys([*result.warnings, *doubts])],
        actions_chart=charts.actions_chart(
            names, [_counts(log, choices), _counts(log, log.choice[decisions])], "The log"
        ),
        groups=groups,
        segments=[(each, [group.counts(each) for group in groups]) for each in segments],
        inputs=len(columns),
        comparable=list(comparable),
        gain_tables=gain_tables,
        span=(min(ends), max(ends)),
        decimals=max(2 - math.floor(math.log10(max(ends) - min(ends) or 1)), 0),
        surrogate=surrogate,
        imitation=isinstance(surrogate, Surrogate) and estimator.against_unlearned(surrogate.policy),
    )


def _counts(log: Dataset, choices: np.ndarray) -> list[np.ndarray]:
    """An action that the log lacks has no bar."""
    actions = log.spec.actions
    pairs = zip(binned(actions, choices, PARTS).T, bin_counts(actions, PARTS)[:MOST_COMPONENTS], strict=False)
    return [np.bincount(parts[parts >= 0], minlength=count) for parts, count in pairs]


def _gain_table(estimator: Estimator, column: Column, differences: list[Difference]) -> _GainTable:
    """An episode belongs to the segment that it began in, since the policy has a say in what comes later."""
    log = estimator.estimates.log
    segments = segments_in(log, column, log.starts[:-1])
    gains = zip(
        *(gains_by_segment(each.figure, estimator.holdout.missing, segments) for each in differences), strict=True
    )
    return _GainTable(
        column.title, list(zip(segments.labels, np.bincount(segments.of_row).tolist(), gains, strict=True))
    )


def _surrogate_of(
    policy: InferencePolicy, log: Dataset, names: Names, columns: list[Column], choices: np.ndarray
) -> Surrogate | Unknowable:
    """It is fitted to the policy's actions and sees no reward, so the same rows can judge it."""
    numbers = sum(math.prod(leaf.shape) for leaf in log.spec.observations.leaves)
    sample = np.random.default_rng(0).permutation(len(choices))[: min(_MOST_NUMBERS // numbers, _MOST_EXAMPLES)]
    rows = log.observe(np.flatnonzero(log.has_action)[sample], log.spec)
    try:
        require_inputs_matter(policy.backend)
        return closest_surrogate(log.spec, names, columns, rows, choices[sample])
    except Unknowable as reason:
        return reason
