"""What a verified export has to show before it is published."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfq.config.settings import Budget
from tfq.core.errors import RunError
from tfq.core.intervals import of_mean
from tfq.envs.recipe import EnvRecipe
from tfq.envs.turns import player_for
from tfq.evaluation.estimates.estimating import Evidence, estimate
from tfq.evaluation.loading import name_of, opened
from tfq.evaluation.playing import play, warn_of_cap
from tfq.evaluation.results import WORSE, verdict_of, with_interval
from tfq.evaluation.seating import rival_at
from tfq.evaluation.spending import Spending
from tfq.serving.loaded import LoadedPolicy
from tfq.serving.translating import Model
from tfq.storage.env_names import played_on

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bar:
    min_return: float | None
    beat: Any
    budget: Budget | None = None

    def require_budget(self, totals: list[float]) -> None:
        """The best policy lies at the limit, so an excess counts only if chance cannot explain it."""
        assert self.budget
        mean, interval, limit = float(np.mean(totals)), of_mean(np.array(totals)), self.budget.limit
        said = f"Its mean cost is {' '.join(with_interval(mean, interval).split())}"
        if mean <= limit:
            log.info(f"{said}, within cost_limit={limit:g}.")
        elif interval[0] <= limit:
            log.warning(f"{said}, above cost_limit={limit:g}, though within chance. More --episodes would tell.")
        else:
            raise RunError(f"{said}, above cost_limit={limit:g}. Nothing was published.")

    def require_return(self, score: float, said: str) -> None:
        if self.min_return is not None and not score >= self.min_return:
            raise RunError(f"{said}, below --min-return {self.min_return:g}. Nothing was published.")
        log.info(f"{said}.")

    def require_gain(self, name: str, difference: float | None, interval: tuple[float, float] | None) -> None:
        assert difference is not None and interval
        said = f"Its difference from {name} is {' '.join(with_interval(difference, interval).split())}"
        if not interval[0] > 0:
            raise RunError(f"{said}, which does not lie above 0. Nothing was published.")
        log.info(f"{said}.")


def _report_quantized(ours: float, theirs: float, interval: tuple[float, float] | None) -> None:
    assert interval
    difference = " ".join(with_interval(ours - theirs, interval).split())
    said = f"The quantized model's return is {ours:.6g}, and the float model's {theirs:.6g}."
    said += f" The difference is {difference}"
    if verdict_of(interval) == WORSE:
        log.warning(f"{said}, so quantizing has made it worse.")
    else:
        log.info(f"{said}.")


def by_playing(
    bar: Bar, recipe: EnvRecipe, seeds: list[int], cap: int | None, model: Model, unquantized: Model | None
) -> None:
    with closing(player_for(recipe)) as player:
        spending = Spending(bar.budget) if bar.budget else None
        result = play(LoadedPolicy(model), player, seeds, cap, each_step=spending.see if spending else None)
    warn_of_cap(result, "eval_max_steps")
    if unquantized:
        with closing(player_for(recipe)) as player:
            pair = replace(result, against=play(LoadedPolicy(unquantized), player, seeds, cap))
        assert pair.against
        _report_quantized(result.mean_return, pair.against.mean_return, pair.difference_ci95)
    played = f"{len(seeds)} fresh episodes of {played_on(recipe.env, recipe.kwargs)}"
    bar.require_return(
        result.mean_return, f"The exported policy's mean return over {played} is {result.mean_return:.6g}"
    )
    if spending:
        bar.require_budget(spending.totals)
    if bar.beat is not None:
        with opened(bar.beat) as rival, closing(player_for(recipe)) as player:
            name = name_of(bar.beat, rival)
            result = replace(result, against=play(rival_at(rival, name, player, recipe), player, seeds, cap))
        bar.require_gain(name, result.difference, result.difference_ci95)


def from_a_log(bar: Bar, evidence: Evidence, spaces: EnvRecipe | None, model: Model, unquantized: Model | None) -> None:
    if unquantized:
        pair = estimate(LoadedPolicy(model), evidence, spaces, False, LoadedPolicy(unquantized))
        assert pair.against
        _report_quantized(pair.estimate, pair.against["estimate"], pair.difference_ci95)
    result = estimate(LoadedPolicy(model), evidence, spaces, False, bar.beat)
    if not result.trusted and (bar.min_return is not None or bar.beat is not None):
        causes = "".join(f"\n  {each}" for each in result.warnings)
        raise RunError(f"The estimate from {evidence.data} is not trusted, so nothing was published.{causes}")
    for warning in result.warnings:
        log.warning(warning)
    low, high = result.ci95
    # With the estimate itself, a log that says little would pass half the time.
    bar.require_return(
        low,
        f"The exported policy's estimated return is {result.estimate:.6g}: at most {high:.6g}, and at least {low:.6g}",
    )
    if result.against:
        bar.require_gain(result.against["name"], result.difference, result.difference_ci95)
