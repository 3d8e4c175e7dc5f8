"""`tfq.tune`: a search for better settings."""

import os
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval

from tfq.envs.factory import EnvSource
from tfq.experiments.execution import MOST_RUNS, Execution, Progress
from tfq.experiments.tuning.results import Tuning
from tfq.experiments.tuning.search import Plan, search
from tfq.runs.objects import require_objects
from tfq.training.request import Config, request_for
from tfq.utils.arguments import Count, Expected, Place, checked, path_of
from tfq.utils.errors import UsageError

Trials = Annotated[int, Interval(ge=1, le=100 * MOST_RUNS), Expected(f"a whole number from 1 to {100 * MOST_RUNS:,}")]
SeedCount = Annotated[int, Interval(ge=1, le=MOST_RUNS), Expected(f"a whole number from 1 to {MOST_RUNS:,}")]


@checked
def tune(
    algo: str | type | None = None,
    env: EnvSource | None = None,
    *,
    trials: Trials,
    out: Place,
    space: str | Path | None = None,
    finalists: Count = 3,
    final_seeds: SeedCount = 3,
    jobs: Count | None = None,
    ray: str | None = None,
    config: Config = None,
    progress: Progress = True,
    **settings: Any,
) -> Tuning:
    """Searches for better hyperparameters, and writes the best to `out/best.yaml`. It needs the `tune` extra.

    Trials run on one seed, and the best few run again on new seeds. With the setting `cost_limit`, settings that keep
    the limit rank above all that break it.

    Args:
        algo: The name of an algorithm, or your own as a class or as `module:Class`.
        env: A Gymnasium id, `module:factory`, an environment, or a function that makes one.
        trials: The number of trials in all. Those that `out` holds count, so the same call continues a study.
        out: The study's folder.
        space: A YAML file that says what to search. By default, it is the algorithm's own space.
        finalists: How many of the best trials run again.
        final_seeds: On how many new seeds each finalist runs.
        jobs: How many runs train at once. By default, there is one for each core.
        ray: The address of a running Ray cluster to train on.
        config: A YAML file of settings. Its keys may be searched.
        progress: Whether to show progress, as in `train`.
        **settings: Any setting, as in `train`. These stay fixed.

    Returns:
        The finalists with their scores, and the path of the winner's settings.
    """
    if not isinstance(space, str | os.PathLike | None):
        raise UsageError(f"space must be the path of a YAML file, not a {type(space).__name__}.")
    request = request_for(algo, env, config, settings)
    require_objects(request.settings, "tfq.tune")
    plan = Plan(trials, finalists, final_seeds)
    execution = Execution(jobs, ray, progress=progress)
    return search(request, None if space is None else Path(space), path_of(out, "out"), plan, execution)
