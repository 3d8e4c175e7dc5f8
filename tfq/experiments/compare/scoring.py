"""Scoring groups of runs on the same fresh episodes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from tfq.config.settings import Budget
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.envs.imports import without_module
from tfq.envs.turns import open_turn_based
from tfq.evaluation.binding import bind
from tfq.evaluation.episodes import play, warn_of_cap
from tfq.evaluation.info_metrics import InfoMetrics
from tfq.evaluation.results import BETTER, CANNOT_TELL, UNCLEAR, WORSE, Evaluation, verdict_of
from tfq.experiments.compare.results import GroupScore, Pair
from tfq.experiments.compare.reward_wrappers import reward_wrappers
from tfq.experiments.compare.statistics import ENOUGH_SEEDS, chance_to_beat, interval, iqm, mean, p_value
from tfq.experiments.groups import runs_in, warn_if_unlike
from tfq.policies.export_folder import versions
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import load_model
from tfq.runs.environments import given_recipe
from tfq.runs.folder import RunFolder
from tfq.utils.arguments import Place, path_of
from tfq.utils.errors import UsageError
from tfq.utils.statistics import Interval

log = logging.getLogger(__name__)


TOO_FEW = "too few seeds to tell"


class ScoredGroup(NamedTuple):
    name: str
    played: list[Evaluation]  # one for each seed
    is_rule: bool
    failed: int = 0  # seeds without an export

    @property
    def scores(self) -> np.ndarray:
        return np.array([each.mean_return for each in self.played])

    @property
    def info(self) -> dict[str, float | None]:
        by_seed = {key: [each.info[key] for each in self.played] for key in self.played[0].info}
        found = {key: [each for each in means if each is not None] for key, means in by_seed.items()}
        return {key: float(np.mean(means)) if means else None for key, means in found.items()}

    def difference_from(self, other: "ScoredGroup | None") -> tuple[float | None, Interval | None]:
        """Returns the difference and its interval, paired by episode. There is none unless both are single policies."""
        if other is None or len(self.played + other.played) > 2 or len(self.played[0].returns) < 2:
            return None, None
        both = replace(self.played[0], against=other.played[0])
        return both.difference, both.difference_ci95


def recipes_of(
    group: Place, env: EnvSource | None, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None
) -> dict[Path, EnvRecipe]:
    runs = _exported(path_of(group, "A group that is no rule"))
    recipes = {}
    for run in runs:
        settings = RunFolder(run).env_settings()
        recipes[run] = given_recipe(settings, env, kwargs, wrappers)
        if not settings.env:
            # It reads lists as its log had them, which no setting says.
            with closing(load_model(run)) as policy:
                recipes[run] = replace(recipes[run], lists=policy.spec.observations.options)
    return recipes


def evaluate_run(
    run: Path,
    recipe: EnvRecipe,
    seeds: list[int],
    cap: int | None,
    metrics: InfoMetrics | None = None,
    budget: Budget | None = None,
) -> Evaluation:
    with closing(load_model(run)) as policy:
        return evaluate_policy(policy, recipe, seeds, cap, metrics, budget=budget)


def evaluate_policy(
    policy: InferencePolicy,
    recipe: EnvRecipe,
    seeds: list[int],
    cap: int | None,
    metrics: InfoMetrics | None,
    seed: int = 0,
    budget: Budget | None = None,
) -> Evaluation:
    with closing(open_turn_based(recipe)) as env:
        result = play(bind(policy, env, seed=seed), env, seeds, cap, metrics=metrics, budget=budget)
    warn_of_cap(result, "--max-steps")
    return result


def _exported(group: Path) -> list[Path]:
    runs = runs_in(group)
    if not runs:
        raise UsageError(
            f"{group} {'holds no run' if group.exists() else 'does not exist'}. `tfq train --seeds` makes a group."
        )
    ready = [run for run in runs if versions(RunFolder(run).export)]
    if not ready:
        raise UsageError(f"{group} has no exported policy yet. Finish it with `tfq resume`.")
    if missing := [run.name for run in runs if run not in ready]:
        log.warning(
            f"{group} has no export for {', '.join(missing)}. Its figures leave those out, and a verdict does not."
        )
    warn_if_unlike(ready)
    return ready


def require_one_task(recipes: Mapping[Path, EnvRecipe]) -> EnvRecipe:
    (first_run, first), *others = recipes.items()
    for run, recipe in others:
        if (without_module(recipe.name), recipe.kwargs) != (without_module(first.name), first.kwargs):
            raise UsageError(
                f"{first_run} plays {first.name} with {dict(first.kwargs)}, and {run} plays {recipe.name} with "
                f"{dict(recipe.kwargs)}, so their scores mean different things. Choose one with --env and --env-kwarg."
            )
    if any(recipe.wrappers != first.wrappers for _, recipe in others):
        _require_same_rewards(recipes)
        log.warning("The runs have different wrappers, and each is scored with its own.")
    return first


def _require_same_rewards(recipes: Mapping[Path, EnvRecipe]) -> None:
    (first_run, first), *others = recipes.items()
    ours, tried = reward_wrappers(first), [first.wrappers]
    for run, recipe in others:
        if recipe.wrappers not in tried:
            tried.append(recipe.wrappers)
            if (theirs := reward_wrappers(recipe)) != ours:
                raise UsageError(
                    f"The rewards of {first_run} are changed by {ours or 'no wrapper'}, and those of {run} by "
                    f"{theirs or 'no wrapper'}, so their scores mean different things. Give all the same with "
                    "--wrapper, or none with wrappers=[] from Python."
                )


def summarise(scored: ScoredGroup, baseline: ScoredGroup | None) -> GroupScore:
    scores = scored.scores
    difference, difference_ci95 = scored.difference_from(baseline)
    return GroupScore(
        name=scored.name,
        seeds=None if scored.is_rule else len(scored.played),
        mean=float(mean(scores)),
        iqm=float(iqm(scores)),
        ci95=_ci95(iqm, scores),
        mean_ci95=_ci95(mean, scores),
        scores=scores.tolist(),
        info=scored.info,
        difference=difference,
        difference_ci95=difference_ci95,
        mean_length=fmean(each.mean_length for each in scored.played),
        terminated=fmean(each.terminated for each in scored.played),
    )


def _ci95(statistic: Callable[..., np.ndarray], *samples: np.ndarray) -> tuple[float, float] | None:
    if min(map(len, samples)) < 2:
        return None
    low, high = interval(statistic, *samples).tolist()
    return low, high


def compare_pair(one: ScoredGroup, other: ScoredGroup) -> Pair:
    difference, difference_ci95 = one.difference_from(other)
    pair = _pair(one.name, one.scores, other.name, other.scores)
    pair = replace(pair, difference=difference, difference_ci95=difference_ci95)
    if not all(ours.is_stopped_as(theirs) for ours in one.played for theirs in other.played):
        return replace(pair, verdict=CANNOT_TELL)
    if not (one.is_rule or other.is_rule):
        return pair
    # A rule has no seeds, so no rank test applies. Luck lies in a group's seeds, and otherwise in the episodes.
    if len(margins := one.scores - other.scores) == 1:
        return replace(pair, verdict=verdict_of(pair.difference_ci95) if pair.difference_ci95 else UNCLEAR)
    is_enough = len(margins) >= ENOUGH_SEEDS
    return replace(pair, verdict=verdict_of(Evaluation(margins.tolist(), []).ci95) if is_enough else TOO_FEW)


def despite_failures(pair: Pair, one: ScoredGroup, other: ScoredGroup) -> Pair:
    """A group wins only if it still would with its failed seeds ranked last. Against a rule, no ranks are used."""
    winner, loser = (one, other) if pair.verdict == BETTER else (other, one)
    if pair.verdict not in (BETTER, WORSE) or not winner.failed:
        return pair
    lowest = np.nextafter(min(*winner.scores, *loser.scores), -np.inf)
    all_seeds = np.concatenate([winner.scores, np.full(winner.failed, lowest)])
    holds = not loser.is_rule and _pair(winner.name, all_seeds, loser.name, loser.scores).verdict == BETTER
    return pair if holds else replace(pair, verdict=CANNOT_TELL)


def _pair(name: str, ours: np.ndarray, other: str, theirs: np.ndarray) -> Pair:
    chance = float(chance_to_beat(ours, theirs))
    if min(len(ours), len(theirs)) < ENOUGH_SEEDS:
        verdict = TOO_FEW
    elif p_value(ours, theirs) > 0.05:
        verdict = UNCLEAR
    else:
        verdict = BETTER if chance > 0.5 else WORSE
    ci95 = _ci95(chance_to_beat, ours, theirs)
    return Pair(name, other, chance, ci95, verdict)
