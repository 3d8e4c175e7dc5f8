"""What a comparison has found. The fields are the keys of `tfq compare --json`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

from tfq.experiments.compare.statistics import ENOUGH_SEEDS
from tfq.runs.environments import played_on
from tfq.utils.text import aligned, within


@dataclass(frozen=True)
class GroupScore:
    name: str
    seeds: int | None  # None for a rule or random, which has one score
    mean: float
    iqm: float
    ci95: tuple[float, float] | None  # of the IQM
    mean_ci95: tuple[float, float] | None
    scores: list[float]
    info: Mapping[str, float | None] = field(default_factory=dict)
    # Of a single policy from the baseline, paired by episode.
    difference: float | None = None
    difference_ci95: tuple[float, float] | None = None
    mean_length: float = 0.0
    terminated: float = 0.0  # the share of episodes


@dataclass(frozen=True)
class Pair:
    group: str
    other: str
    probability: float  # that `group` wins
    ci95: tuple[float, float] | None
    verdict: str
    # Between two single policies, paired by episode.
    difference: float | None = None
    difference_ci95: tuple[float, float] | None = None


@dataclass(frozen=True)
class BaselineScore:
    name: str
    mean: float
    info: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Comparison:
    groups: list[GroupScore]
    pairs: list[Pair]
    baseline: BaselineScore | None
    env: str
    env_kwargs: Mapping[str, Any]

    @property
    def caveat(self) -> str:
        """Empty if every group has enough seeds."""
        few = ", ".join(each.name for each in self.groups if each.seeds and each.seeds < ENOUGH_SEEDS)
        return few and f"Too few seeds to tell much of {few}: below {ENOUGH_SEEDS}, intervals come out too narrow."

    def __repr__(self) -> str:
        heading = f"Played on {played_on(self.env, self.env_kwargs)}"
        return "\n\n".join(filter(None, [heading, self._scores(), self._verdicts(), self.caveat]))

    def _scores(self) -> str:
        rows: list[list[Any]] = [["group", "seeds", "mean (95% interval)", "IQM (95% interval)"]]
        for each in self.groups:
            iqm = within(each.iqm, each.ci95) if each.seeds else ""
            rows.append([each.name, each.seeds or "", within(each.mean, each.mean_ci95), iqm])
        if baseline := self.baseline:
            rows[0].append("seeds above the baseline")
            for row, each in zip(rows[1:], self.groups, strict=True):
                above = sum(score > baseline.mean for score in each.scores)
                row.append(f"{above} of {each.seeds}" if each.seeds else "")
            rows.append([f"baseline {baseline.name}", "", within(baseline.mean), "", ""])
        if any(each.difference_ci95 for each in self.groups):
            _add_column(rows, "difference from it, by episode", map(_difference, self.groups))
        infos = [each.info for each in self.groups] + ([baseline.info] if baseline else [])
        for key in self.groups[0].info:
            _add_column(rows, key, ("" if (mean := info[key]) is None else within(mean) for info in infos))
        _add_column(rows, "length", (f"{each.mean_length:.6g}" for each in self.groups))
        _add_column(rows, "terminated", (f"{each.terminated:.0%}" for each in self.groups))
        return aligned(rows)

    def _verdicts(self) -> str:
        rows = [["group", "against", "probability that it wins", "verdict"]]
        rows += [[each.group, each.other, _probability(each), each.verdict] for each in self.pairs]
        if any(each.difference_ci95 for each in self.pairs):
            _add_column(rows, "difference, by episode", map(_difference, self.pairs))
        return aligned(rows) if self.pairs else ""


def _probability(pair: Pair) -> str:
    return within(pair.probability, pair.ci95, ".2f")


def _difference(of: GroupScore | Pair) -> str:
    return "" if of.difference is None else within(of.difference, of.difference_ci95)


def _add_column(rows: list[list[Any]], heading: str, cells: Iterable[str]) -> None:
    for row, cell in zip(rows, chain([heading], cells, repeat("")), strict=False):
        row.append(cell)
