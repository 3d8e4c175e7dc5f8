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
    """The score of one group, run or rule.

    Attributes:
        name: Its path or name.
        seeds: The number of seeds that were scored. It is None for a rule or random play, which has one score.
        mean: The mean return over its seeds.
        iqm: The interquartile mean over its seeds.
        ci95: The 95% interval of `iqm`, or None with one seed.
        mean_ci95: The 95% interval of `mean`, or None with one seed.
        scores: The mean return of each seed.
        info: The mean of each number that was asked for with `info`.
        difference: For a single policy, its mean return less the baseline's.
        difference_ci95: The 95% interval of `difference`, paired by episode.
        mean_length: The mean length of an episode.
        terminated: The share of episodes that the environment ended for good.
    """

    name: str
    seeds: int | None
    mean: float
    iqm: float
    ci95: tuple[float, float] | None
    mean_ci95: tuple[float, float] | None
    scores: list[float]
    info: Mapping[str, float | None] = field(default_factory=dict)
    difference: float | None = None
    difference_ci95: tuple[float, float] | None = None
    mean_length: float = 0.0
    terminated: float = 0.0


@dataclass(frozen=True)
class Pair:
    """The verdict on two groups.

    Attributes:
        group: The name of the first.
        other: The name of the second.
        probability: The probability that a seed of `group` scores above one of `other`.
        ci95: The 95% interval of `probability`, or None with one seed.
        verdict: Whether `group` is better or worse, or why that cannot be told.
        difference: Between two single policies, the difference of their mean returns.
        difference_ci95: The 95% interval of `difference`, paired by episode.
    """

    group: str
    other: str
    probability: float
    ci95: tuple[float, float] | None
    verdict: str
    difference: float | None = None
    difference_ci95: tuple[float, float] | None = None


@dataclass(frozen=True)
class BaselineScore:
    """The baseline's score.

    Attributes:
        name: Its name.
        mean: Its mean return.
        info: The mean of each number that was asked for with `info`.
    """

    name: str
    mean: float
    info: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. Printing it gives the command's tables.

    Attributes:
        groups: The score of each group, in the order in which they were given.
        pairs: The verdict on each pair of them.
        baseline: The baseline's score, if there is one.
        env: The environment that was played.
        env_kwargs: That environment's arguments.
    """

    groups: list[GroupScore]
    pairs: list[Pair]
    baseline: BaselineScore | None
    env: str
    env_kwargs: Mapping[str, Any]

    @property
    def caveat(self) -> str:
        """A sentence on the groups that have too few seeds. It is empty if all have enough."""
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
