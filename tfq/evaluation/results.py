"""What playing episodes has found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import numpy as np

from tfq.evaluation.scenario_table import ScenarioTable, worst_first
from tfq.evaluation.score import Score
from tfq.runs.environments import played_on
from tfq.utils.statistics import Interval, of_mean

BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"
CANNOT_TELL = "cannot tell"

Ending = Literal["terminated", "truncated", "stopped"]
"""The environment ends an episode in the first two ways. tfq stops one that goes on beyond its cap."""


def verdict_of(interval: Interval) -> str:
    """Says what the interval of a difference shows."""
    return BETTER if interval[0] > 0 else WORSE if interval[1] < 0 else UNCLEAR


def with_interval(value: float, interval: Interval) -> str:
    return f"{value:.6g}  (95% interval {interval[0]:.6g} to {interval[1]:.6g})"


@dataclass(frozen=True)
class Evaluation:
    """A policy's score from playing, as `evaluate` returns it. Printing it gives the command's table.

    Attributes:
        returns: The return of each episode.
        lengths: The steps of each episode.
        endings: How each episode ended: `terminated`, `truncated`, or `stopped` by tfq at `max_steps`.
        success_rate: The share of episodes that ended with `is_success`, if the environment reports that.
        env: The environment that was played.
        env_kwargs: That environment's arguments.
        info: The mean of each number that was asked for with `info`, or None where no episode had it.
        name: The policy's name.
        against: The rival's evaluation on the same episodes, if there is a rival.
        costs: The cost of each episode, for a policy that was trained with a `cost_limit`.
        cost_limit: That limit.
        fell_back: The share of steps on which an export with limits took its fallback, or None without limits.
        scenarios: With `scenarios`, an evaluation for each. The other attributes are of the environment as it is given.
        settings: What the scenario has set, in each of those.
    """

    returns: list[float]
    lengths: list[int]
    endings: list[Ending] = field(default_factory=list)
    success_rate: float | None = None
    env: str = ""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    info: Mapping[str, float | None] = field(default_factory=dict)
    name: str = ""
    against: "Evaluation | None" = None
    costs: list[float] = field(default_factory=list)
    cost_limit: float | None = None
    fell_back: float | None = None
    scenarios: list["Evaluation"] = field(default_factory=list)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    @property
    def std_return(self) -> float:
        """The standard deviation of `returns`."""
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        """The mean of `lengths`."""
        return float(np.mean(self.lengths))

    @property
    def mean_cost(self) -> float | None:
        """The mean of `costs`, or None without any."""
        return fmean(self.costs) if self.costs else None

    @property
    def score(self) -> Score:
        """The mean return with the mean cost, which orders policies as training and tuning do."""
        return Score(self.mean_return, self.mean_cost, self.cost_limit)

    @property
    def terminated(self) -> float:
        """The share of episodes that the environment ended for good."""
        return self.endings.count("terminated") / len(self.returns)

    @property
    def capped(self) -> int:
        """The number of episodes that were stopped before they ended."""
        return self.endings.count("stopped")

    def is_stopped_as(self, other: "Evaluation") -> bool:
        """Says whether tfq stopped the same episodes of `other`. A return that was cut short is no whole one."""
        return all(
            (ours == "stopped") == (theirs == "stopped")
            for ours, theirs in zip(self.endings, other.endings, strict=True)
        )

    @property
    def ci95(self) -> Interval:
        """A percentile bootstrap interval of the mean return."""
        random, returns = np.random.default_rng(0), np.array(self.returns)
        low, high = np.percentile([random.choice(returns, len(returns)).mean() for _ in range(2000)], [2.5, 97.5])
        return float(low), float(high)

    @property
    def difference(self) -> float | None:
        """The mean return less the rival's, or None without a rival."""
        return None if self.against is None else self.mean_return - self.against.mean_return

    @property
    def difference_ci95(self) -> Interval | None:
        """The 95% interval of `difference`, paired by episode. There is none if tfq stopped only one of a pair."""
        if self.against is None or not self.is_stopped_as(self.against):
            return None
        return of_mean(np.subtract(self.returns, self.against.returns))

    @property
    def verdict(self) -> str | None:
        """`better`, `worse`, `no clear difference` or `cannot tell`, or None without a rival."""
        if self.against is None:
            return None
        return verdict_of(interval) if (interval := self.difference_ci95) else CANNOT_TELL

    @property
    def worst(self) -> "Evaluation | None":
        """The one of `scenarios` with the lowest score, or None without any."""
        return next(iter(worst_first(self.scenarios)), None)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `tfq evaluate --json` prints."""
        keys = ["mean_return", "std_return", "ci95", "mean_length", "terminated", "capped", "returns"]
        keys += ["env", "env_kwargs", "info", *["mean_cost", "cost_limit"] * (self.cost_limit is not None)]
        keys += ["fell_back"] * (self.fell_back is not None)
        own = {key: getattr(self, key) for key in ["settings"] * bool(self.settings) + keys}
        if self.against:
            rival = {"name": self.against.name} | self.against.to_dict()
            own |= {"difference": self.difference, "difference_ci95": self.difference_ci95, "against": rival}
        if worst := self.worst:
            own |= {"scenarios": [each.to_dict() for each in self.scenarios], "worst": worst.to_dict()}
        return own

    def __str__(self) -> str:
        lines = [
            f"environment   {played_on(self.env, self.env_kwargs)}",
            f"episodes      {len(self.returns)}",
            *_score_lines(self),
        ]
        if rival := self.against:
            verdict = f"{CANNOT_TELL}. {unevenly_stopped(self, rival)}"
            if interval := self.difference_ci95:
                verdict = f"{with_interval(self.difference or 0, interval)}: {verdict_of(interval)}"
            lines += ["", f"against       {rival.name}", *_score_lines(rival), f"difference    {verdict}"]
        if self.scenarios:
            table = ScenarioTable.of(self.scenarios)
            tally = f": {table.tally}" * bool(rival)
            lines += ["", f"scenarios     {len(self.scenarios):,}, the worst first{tally}", str(table)]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Shows the table in a notebook."""
        printer.text(str(self))


def _score_lines(result: Evaluation) -> list[str]:
    lines = [
        f"mean return   {with_interval(result.mean_return, result.ci95)}",
        f"std of return {result.std_return:.6g}",
        f"mean length   {result.mean_length:.6g}",
        f"endings       {endings_of(result)}",
    ]
    if result.success_rate is not None:
        lines.append(f"success rate  {result.success_rate:.1%}")
    if result.fell_back is not None:
        lines.append(f"fell back     on {100 * result.fell_back:.3g}% of steps")
    if result.costs:
        side = "within" if result.score.keeps_limit else "above"
        lines.append(f"mean cost     {result.mean_cost:.6g}, {side} cost_limit={result.cost_limit:g}")
    return lines + [f"{key:13} {'none' if value is None else f'{value:.6g}'}" for key, value in result.info.items()]


def endings_of(result: Evaluation) -> str:
    words: dict[Ending, str] = {"terminated": "terminated", "truncated": "truncated", "stopped": "stopped by tfq"}
    return ", ".join(f"{result.endings.count(each):,} {words[each]}" for each in words if each in result.endings)


def unevenly_stopped(ours: Evaluation, theirs: Evaluation) -> str:
    return (
        f"tfq stopped {ours.capped:,} of the policy's episodes and {theirs.capped:,} of its rival's, where the other's "
        "had ended. Such returns do not compare. Give the environment the time limit that the task really has, as "
        "with --env-kwarg max_episode_steps=N, and a reward that tells what an early end costs."
    )
