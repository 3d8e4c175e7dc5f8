"""The report as one HTML file, which loads nothing and runs no script."""

from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined

from tfq.evaluation.report import charts
from tfq.evaluation.report.feature_importance import Unknowable, influences
from tfq.evaluation.report.trace import LONGEST_TRACE, EpisodeTrace, PolicyTrace
from tfq.evaluation.results import Evaluation, endings_of, unevenly_stopped, verdict_of
from tfq.runs.environments import played_on
from tfq.spaces.action_columns import components_of
from tfq.utils.files import write_text, writing
from tfq.utils.version import VERSION

_MOST_RANKED, _MOST_TABULATED, _MOST_DRAWN = 15, 12, 5
_MOST_TABLE_ROWS, _FEWEST_DRAWN_STEPS = 1000, 4


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def write_page(path: Path, result: Evaluation, trace: list[PolicyTrace], stochastic: bool, is_team: bool) -> None:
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
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _number, "endings": endings_of}
    page = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        result=result,
        players=[result, *filter(None, [rival])],
        played_on=played_on(result.env, result.env_kwargs),
        stochastic=stochastic,
        verdict=interval and verdict_of(interval),
        uneven=rival and unevenly_stopped(result, rival),
        wins=int((gains > 0).sum()),
        losses=int((gains < 0).sum()),
        returns_chart=charts.returns_chart(result),
        actions_chart=charts.actions_chart(actions, [each.counts for each in trace]),
        influence=influence,
        is_team=is_team,
        inputs=len(ours.columns),
        moments=len(ours.situations),
        stories=[
            _episode_section(title, story, ours, ranked, is_discrete)
            for title, story in ours.stories(float(np.median(result.returns))).items()
        ],
        today=date.today().isoformat(),
        version=VERSION,
    )
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, page)


def _episode_section(
    title: str, story: EpisodeTrace, trace: PolicyTrace, ranked: list[int], is_discrete: bool
) -> dict[str, Any]:
    seen = np.reshape(story.seen, (len(story.actions), -1))

    def columns(most: int) -> dict[str, np.ndarray]:
        whole = {index: "mean of " * trace.columns[index].is_mean for index in ranked[:most]}
        return {prefix + trace.columns[index].name: seen[:, index] for index, prefix in whole.items()}

    inputs, so_far = columns(_MOST_TABULATED), np.cumsum(story.rewards)
    actions = trace.spec.actions
    names = [f"action{each.name}" for each in components_of(actions)]
    leaves = f": {', '.join(name.removeprefix('action.') for name in names):.200}" * bool(actions.parts)
    rows = [
        [
            f"{step + 1:,}",
            *(_number(values[step]) for values in inputs.values()),
            ", ".join(map(_number, story.actions[step].tolist())),
            *map(_number, [story.rewards[step], so_far[step], *story.values[step : step + 1]]),
        ]
        for step in range(min(len(story.actions), _MOST_TABLE_ROWS))
    ]
    return {
        "title": title,
        "story": story,
        "drawn": min(story.length, LONGEST_TRACE),
        "chart": story.length >= _FEWEST_DRAWN_STEPS
        and charts.episode_chart(story, columns(_MOST_DRAWN), names, is_discrete),
        "head": ["Step", *inputs, f"Action{leaves}", "Reward", "Return so far", *["Value"] * bool(story.values)],
        "rows": rows,
    }
