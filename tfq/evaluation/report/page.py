"""The report of a policy that has played."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfq.evaluation.report import charts
from tfq.evaluation.report.feature_importance import influences
from tfq.evaluation.report.html import write_html
from tfq.evaluation.report.surrogate.closest import Surrogate, closest_surrogate
from tfq.evaluation.report.trace import LONGEST_TRACE, MOST_COMPONENTS, EpisodeTrace, PolicyTrace, as_batch
from tfq.evaluation.report.unknowable import Unknowable, require_inputs_matter
from tfq.evaluation.results import Evaluation, unevenly_stopped, verdict_of
from tfq.evaluation.scenario_table import ScenarioTable
from tfq.policies.policy import InferencePolicy
from tfq.runs.environments import played_on
from tfq.utils.numbers import for_reading

_MOST_RANKED, _MOST_TABULATED, _MOST_DRAWN = 15, 12, 5
_MOST_TABLE_ROWS, _FEWEST_DRAWN_STEPS = 1000, 4


def write_page(
    path: Path,
    result: Evaluation,
    trace: list[PolicyTrace],
    stochastic: bool,
    is_team: bool,
    play: Callable[[InferencePolicy], Evaluation],
) -> None:
    """`trace` has the policy's, and then any rival's. `play` scores one more policy on the same episodes."""
    ours, actions = trace[0], trace[0].spec.actions
    is_discrete, influence = actions.is_discrete, dict[str, Any]()
    try:
        shares = influences(ours)
        ranked = np.argsort(np.negative(shares), kind="stable").tolist()
        names, top = [ours.columns[each].name for each in ranked[:_MOST_RANKED]], sorted(shares)[::-1][:_MOST_RANKED]
        label = "Decisions that change" if is_discrete else "Mean change of the action, as a share of its range"
        if actions.is_mixed:
            label = "Mean of two shares: discrete decisions that change, and the others' change of their range"
        influence = {"chart": charts.influence_chart(names, top, label), "shares": list(zip(names, top, strict=True))}
    except Unknowable as reason:
        ranked, influence = list(range(len(ours.columns))), {"reason": str(reason)}
    rival, interval = result.against, result.difference_ci95
    gains = np.subtract(result.returns, rival.returns if rival else result.returns)
    surrogate = _surrogate_of(ours)
    write_html(
        path,
        "page.html",
        f"Evaluation of {result.name}",
        result=result,
        players=[result, *filter(None, [rival])],
        played_on=played_on(result.env, result.env_kwargs),
        stochastic=stochastic,
        verdict=interval and verdict_of(interval),
        uneven=rival and unevenly_stopped(result, rival),
        wins=int((gains > 0).sum()),
        losses=int((gains < 0).sum()),
        scenarios=result.scenarios and ScenarioTable.of(result.scenarios),
        returns_chart=charts.returns_chart(result),
        actions_chart=charts.actions_chart(ours.names, [each.counts for each in trace]),
        influence=influence,
        surrogate=surrogate,
        imitation=isinstance(surrogate, Surrogate) and replace(play(surrogate.policy), against=result),
        is_team=is_team,
        inputs=len(ours.columns),
        moments=len(ours.situations),
        stories=[_episode_section(title, story, trace, ranked) for title, story in ours.stories().items()],
    )


def _surrogate_of(trace: PolicyTrace) -> Surrogate | Unknowable:
    try:
        require_inputs_matter(trace.backend)
        rows, choices = as_batch(trace.situations), np.array(trace.choices)
        return closest_surrogate(trace.spec, trace.names, trace.columns, rows, choices)
    except Unknowable as reason:
        return reason


def _episode_section(title: str, story: EpisodeTrace, traces: list[PolicyTrace], ranked: list[int]) -> dict[str, Any]:
    names, so_far = traces[0].names, np.cumsum(story.rewards)
    inputs = [traces[0].columns[index].title for index in ranked[:_MOST_TABULATED]]
    rivals = traces[1].story(story.number) if traces[1:] else None
    rows = [
        [
            f"{step + 1:,}",
            *(for_reading(story.seen[name][step]) for name in inputs),
            *names.values(story.choices[step])[:MOST_COMPONENTS],
            *map(for_reading, [story.rewards[step], so_far[step], *story.values[step : step + 1]]),
        ]
        for step in range(min(len(story.choices), _MOST_TABLE_ROWS))
    ]
    components = names.components[:MOST_COMPONENTS]
    return {
        "title": title,
        "story": story,
        "rivals": rivals,
        "drawn": min(story.length, LONGEST_TRACE),
        "chart": story.length >= _FEWEST_DRAWN_STEPS
        and charts.episode_chart(story, rivals, inputs[:_MOST_DRAWN], names),
        "head": ["Step", *inputs, *components, "Reward", "Return so far", *["Value"] * bool(story.values)],
        "rows": rows,
    }
