"""Scoring groups of runs on the same fresh episodes."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tfq.core.errors import UsageError
from tfq.core.seeding import Stream
from tfq.envs.imports import without_module
from tfq.envs.player import Player
from tfq.envs.recipe import EnvRecipe, WrapperEntry
from tfq.evaluation.playing import episode_seeds, play, warn_of_cap
from tfq.experiments.baselines import Baseline
from tfq.experiments.groups import runs_in, warn_if_unlike
from tfq.experiments.statistics import ENOUGH_SEEDS, chance_to_beat, interval, iqm, mean, p_value
from tfq.serving.sources import load
from tfq.serving.versions import versions
from tfq.storage.folder import RunFolder
from tfq.storage.recipes import given_recipe

log = logging.getLogger(__name__)

TOO_FEW, UNCLEAR, BETTER, WORSE = "too few seeds to tell", "no clear difference", "better", "worse"


def compare(
    groups: Sequence[str],
    baseline: str | None,
    episodes: int,
    seed: int,
    env: str | None,
    env_kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry] | None,
    max_steps: int | None,
) -> dict[str, Any]:
    """What `tfq compare --json` prints."""
    recipes = [
        {
            run.absolute(): given_recipe(RunFolder(run).settings(), env, env_kwargs, wrappers)
            for run in _exported(Path(group))
        }
        for group in groups
    ]
    first = _require_one_task({run: recipe for each in recipes for run, recipe in each.items()})
    seeds, result = episode_seeds(seed, Stream.EVALUATION, episodes), {}
    if baseline:
        result["baseline"] = {"name": baseline, "mean": Baseline(baseline).score(first, seeds, max_steps).mean_return}
    scores = []
    for name, runs in zip(groups, recipes, strict=True):
        log.info(f"Scoring {name} on {episodes} episodes for each seed")
        scores.append(np.array([score(run, recipe, seeds, max_steps) for run, recipe in runs.items()]))
    named = list(zip(groups, scores, strict=True))
    return {
        "groups": [_summary(*each) for each in named],
        "pairs": [_pair(*one, *other) for one, other in itertools.combinations(named, 2)],
        **result,
        "env": first.name,
        "env_kwargs": first.kwargs,
    }


def score(run: Path, recipe: EnvRecipe, seeds: list[int], max_steps: int | None) -> float:
    with load(run) as policy, closing(Player(recipe)) as player:
        result = play(policy, player, seeds, max_steps)
    warn_of_cap(result, "--max-steps")
    return result.mean_return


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
        log.warning(f"{group} has no export for {', '.join(missing)}. Leaving out failed seeds flatters a group.")
    warn_if_unlike(ready)
    return ready


def _require_one_task(recipes: Mapping[Path, EnvRecipe]) -> EnvRecipe:
    (first_run, first), *others = recipes.items()
    for run, recipe in others:
        if (without_module(recipe.name), recipe.kwargs) != (without_module(first.name), first.kwargs):
            raise UsageError(
                f"{first_run} plays {first.name} with {dict(first.kwargs)}, and {run} plays {recipe.name} with "
                f"{dict(recipe.kwargs)}, so their scores mean different things. Choose one with --env and --env-kwarg."
            )
    if any(recipe.wrappers != first.wrappers for _, recipe in others):
        log.warning("The runs have different wrappers, and each is scored with its own, rewards included.")
    return first


def _summary(name: str, scores: np.ndarray) -> dict[str, Any]:
    has_spread = len(scores) > 1
    return {
        "name": name,
        "seeds": len(scores),
        "mean": float(mean(scores)),
        "iqm": float(iqm(scores)),
        "ci95": interval(iqm, scores).tolist() if has_spread else None,
        "mean_ci95": interval(mean, scores).tolist() if has_spread else None,
        "scores": scores.tolist(),
    }


def _pair(name: str, ours: np.ndarray, other: str, theirs: np.ndarray) -> dict[str, Any]:
    chance, fewest = float(chance_to_beat(ours, theirs)), min(len(ours), len(theirs))
    if fewest < ENOUGH_SEEDS:
        verdict = TOO_FEW
    elif p_value(ours, theirs) > 0.05:
        verdict = UNCLEAR
    else:
        verdict = BETTER if chance > 0.5 else WORSE
    ci95 = interval(chance_to_beat, ours, theirs).tolist() if fewest > 1 else None
    return {"group": name, "other": other, "probability": chance, "ci95": ci95, "verdict": verdict}
