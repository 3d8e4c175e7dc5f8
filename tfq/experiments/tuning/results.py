"""What a search has found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tfq.evaluation.score import Score
from tfq.runs.environments import played_on
from tfq.utils.text import aligned, within

BEST_SETTINGS = "best.yaml"


class Finalist(NamedTuple):
    """One of the best trials, after it has run again on new seeds.

    Attributes:
        trial: The trial's number.
        changes: The settings that the search chose for it.
        scores: The mean return of each seed that finished, or its score on held-out episodes.
        failures: The number of seeds that left no export.
        score: The mean over the seeds that finished, with its `cost` under a `cost_limit`. It is None if none did.
    """

    trial: int
    changes: dict[str, Any]
    scores: list[float]
    failures: int
    score: Score | None

    @property
    def mean(self) -> float:
        """The mean of `scores`."""
        return self.score.value if self.score else -math.inf


@dataclass(frozen=True, repr=False)
class Tuning:
    """A finished study, as `tune` returns it.

    Attributes:
        path: The study's folder.
        finalists: The best trials, with the winner first.
        env: The environment that they were scored on. It is empty for held-out episodes.
        env_kwargs: That environment's arguments.
    """

    path: Path
    finalists: list[Finalist]
    env: str
    env_kwargs: Mapping[str, Any]

    @property
    def config(self) -> Path:
        """The file of the winner's settings, which `train` takes as `config`."""
        return self.path / BEST_SETTINGS

    def __repr__(self) -> str:
        has_costs = any(each.score and each.score.cost is not None for each in self.finalists)
        rows: list[list[Any]] = [["trial", "mean", *["cost"] * has_costs, "each new seed", "changes"]]
        for each in self.finalists:
            scores = ", ".join([*map(within, each.scores), *["failed"] * each.failures])
            changes = " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in each.changes.items())
            rows.append([each.trial, within(each.mean), *[_cost(each.score)] * has_costs, scores, changes or "none"])
        heading = f"Played on {played_on(self.env, self.env_kwargs)}" if self.env else "Scored on held-out episodes"
        return f"{heading}\n\n{aligned(rows)}"


def _cost(score: Score | None) -> str:
    if score is None or score.cost is None:
        return ""
    return within(score.cost) + ("" if score.keeps_limit else " (above the limit)")
