"""`tfq.compare`: scores groups of runs on the same fresh episodes."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.evaluation.episodes import episode_seeds
from tfq.evaluation.info_metrics import InfoMetrics, info_arguments, require_numbers
from tfq.experiments.compare.results import BaselineScore, Comparison
from tfq.experiments.compare.scoring import (
    ScoredGroup,
    compare_pair,
    despite_failures,
    evaluate_policy,
    evaluate_run,
    recipes_of,
    require_one_task,
    summarise,
)
from tfq.experiments.groups import runs_in
from tfq.policies.backends.rule import Rule
from tfq.policies.environments import baseline_recipe
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import is_baseline, load_baseline
from tfq.utils.arguments import Count, Place, Seed, checked, flattened, path_of
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)


@checked
def compare(
    *groups: Place | Rule | Sequence[Place | Rule],
    baseline: str | Rule | None = None,
    episodes: Count = 50,
    seed: Seed = 0,
    env: EnvSource | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: Count | None = None,
    info: str | Sequence[str] = (),
) -> Comparison:
    """Scores groups of seeds, single runs and rules on the same fresh episodes, and says which differences are real.

    Args:
        *groups: What to compare: groups, single runs, rules, `"random"` or `"constant"`, one by one or in a list.
        baseline: A policy that learns nothing, to score beside them: `"random"`, `"constant"` or a rule.
        episodes: How many episodes each seed plays.
        seed: Chooses the episodes.
        env: The environment to play. By default, it is the one that the runs were trained on.
        env_kwargs: Arguments for the environment, on top of those that it was trained with.
        wrappers: Wrappers for the environment, in place of those that it was trained with.
        max_steps: Stops an episode at this step. By default, it is 10,000 where the environment has no time limit.
        info: Numbers from the environment's `info` to report, as in `evaluate`.

    Returns:
        Each group's score with its interval, and a verdict for each pair.
    """
    sources = flattened(groups, "group, run or rule to compare")
    kwargs = env_kwargs or {}
    asked = info_arguments(info)
    seeds = episode_seeds(seed, Stream.EVALUATION, episodes)
    # Before any environment is made, which may change the working folder.
    sizes = [0 if is_baseline(each) else len(runs_in(path_of(each, "A group that is no rule"))) for each in sources]
    entrants = [
        load_baseline(each) if is_baseline(each) else recipes_of(each, env, kwargs, wrappers) for each in sources
    ]
    trained = {run: recipe for each in entrants if isinstance(each, dict) for run, recipe in each.items()}
    task = require_one_task(trained) if trained else baseline_recipe(load_baseline(sources[0]), env, kwargs, wrappers)

    all_metrics = list[InfoMetrics]()

    def new_metrics() -> InfoMetrics:
        all_metrics.append(InfoMetrics(asked))
        return all_metrics[-1]

    def scored(source: Any, entrant: InferencePolicy | dict[Path, EnvRecipe], size: int = 0) -> ScoredGroup:
        if isinstance(entrant, InferencePolicy):
            result = evaluate_policy(entrant, task, seeds, max_steps, new_metrics(), seed)
            return ScoredGroup(entrant.name, [result], is_rule=True)
        name = source if isinstance(source, str) else str(path_of(source, "A group"))
        log.info(f"Scoring {name} on {episodes} episodes for each seed")
        played = [evaluate_run(run, recipe, seeds, max_steps, new_metrics()) for run, recipe in entrant.items()]
        return ScoredGroup(name, played, False, size - len(played))

    rule = scored(baseline, load_baseline(baseline)) if baseline else None
    results = list(map(scored, sources, entrants, sizes))
    require_numbers(all_metrics, episodes)
    pairs = [
        despite_failures(compare_pair(one, other), one, other) for one, other in itertools.combinations(results, 2)
    ]
    reference = rule and BaselineScore(rule.name, rule.played[0].mean_return, rule.info)
    return Comparison([summarise(each, rule) for each in results], pairs, reference or None, task.name, task.kwargs)
