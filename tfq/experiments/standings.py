"""What a comparison has found. The fields are the keys of `tfq compare --json`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfq.experiments.statistics import ENOUGH_SEEDS
from tfq.experiments.wording import aligned, within
from tfq.storage.recipes import played_on


@dataclass(frozen=True)
class GroupScore:
    name: str
    seeds: int | None  # None for a rule or random, which has one score
    mean: float
    iqm: float
    ci95: tuple[float, float] | None  # of the IQM
    mean_ci95: tuple[float, float] | None
    scores: list[float]


@dataclass(frozen=True)
class Pair:
    group: str
    other: str
    probability: float  # that `group` wins
    ci95: tuple[float, float] | None
    verdict: str


@dataclass(frozen=True)
class BaselineScore:
    name: str
    mean: float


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
        return aligned(rows)

    def _verdicts(self) -> str:
        rows = [
            [each.group, each.other, within(each.probability, each.ci95, ".2f"), each.verdict] for each in self.pairs
        ]
        return aligned([["group", "against", "probability that it wins", "verdict"], *rows]) if rows else ""
