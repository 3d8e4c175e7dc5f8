"""`tfq.compare`: scores groups of runs on the same fresh episodes."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.evaluation.episodes import episode_seeds
from tfq.evaluation.info_metrics import InfoTally, info_arguments, require_numbers
from tfq.experiments.compare.results import BaselineScore, Comparison
from tfq.experiments.compare.scoring import (
    _despite_failures,
    _judged,
    _recipes,
    _require_one_task,
    _Scored,
    _summary,
    score,
    score_policy,
)
from tfq.experiments.groups import runs_in
from tfq.policies.backends.rule import Rule
from tfq.policies.environments import baseline_recipe
from tfq.policies.policy import InferencePolicy
from tfq.policies.sources import is_baseline, load_baseline
from tfq.utils.arguments import Place, as_turn_based, path_of, whole
from tfq.utils.seeding import Stream

log = logging.getLogger(__name__)


def compare(
    *groups: Place | Rule | Sequence[Place | Rule],
    baseline: str | Rule | None = None,
    episodes: int = 50,
    seed: int = 0,
    env: EnvSource | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: int | None = None,
    info: str | Sequence[str] = (),
) -> Comparison:
    """Scores groups of seeds, single runs, rules and `random` on the same fresh episodes, and judges each pair."""
    sources, kwargs = as_turn_based(groups, "group, run or rule to compare"), env_kwargs or {}
    asked = info_arguments(info)
    seeds = episode_seeds(whole(seed, "seed", 0), Stream.EVALUATION, whole(episodes, "episodes"))
    max_steps = None if max_steps is None else whole(max_steps, "max_steps")
    # Before any environment is made, which may change the working folder.
    sizes = [0 if is_baseline(each) else len(runs_in(path_of(each, "A group that is no rule"))) for each in sources]
    entrants = [load_baseline(each) if is_baseline(each) else _recipes(each, env, kwargs, wrappers) for each in sources]
    trained = {run: recipe for each in entrants if isinstance(each, dict) for run, recipe in each.items()}
    task = _require_one_task(trained) if trained else baseline_recipe(load_baseline(sources[0]), env, kwargs, wrappers)

    tallies = list[InfoTally]()

    def tally() -> InfoTally:
        tallies.append(InfoTally(asked))
        return tallies[-1]

    def scored(source: Any, entrant: InferencePolicy | dict[Path, EnvRecipe], size: int = 0) -> _Scored:
        if isinstance(entrant, InferencePolicy):
            result = score_policy(entrant, task, seeds, max_steps, tally(), seed)
            return _Scored(entrant.name, [result], is_rule=True)
        name = source if isinstance(source, str) else str(path_of(source, "A group"))
        log.info(f"Scoring {name} on {episodes} episodes for each seed")
        played = [score(run, recipe, seeds, max_steps, tally()) for run, recipe in entrant.items()]
        return _Scored(name, played, False, size - len(played))

    rule = scored(baseline, load_baseline(baseline)) if baseline else None
    field = list(map(scored, sources, entrants, sizes))
    require_numbers(tallies, episodes)
    pairs = [_despite_failures(_judged(one, other), one, other) for one, other in itertools.combinations(field, 2)]
    reference = rule and BaselineScore(rule.name, rule.played[0].mean_return, rule.info)
    return Comparison([_summary(each, rule) for each in field], pairs, reference or None, task.name, task.kwargs)
