"""`tfq.train`: one run in this process, or a group of seeds in a pool of workers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, overload

from tfq.envs.factory import EnvSource
from tfq.envs.transforms import Transform
from tfq.experiments.automatic.run import train_automatic
from tfq.experiments.execution import Execution, Progress
from tfq.experiments.seeds import Runs, checked_seeds, train_seeds
from tfq.experiments.single import train_single
from tfq.runs.resolve import NoAlgorithm
from tfq.training.allowance import Allowance, seconds_in
from tfq.training.request import Config, open_request, request_for
from tfq.training.results import TrainedRun
from tfq.utils.arguments import Count, checked
from tfq.utils.errors import UsageError

Algo = str | type | None


@overload
def train(algo: Algo = ..., env: EnvSource | None = ..., *, seeds: Iterable[int], **settings: Any) -> Runs: ...
@overload
def train(algo: Algo = ..., env: EnvSource | None = ..., *, seeds: None = ..., **settings: Any) -> TrainedRun: ...
@checked
def train(
    algo: Algo = None,
    env: EnvSource | None = None,
    *,
    time: str | float | None = None,
    out: str | Path | None = None,
    config: Config = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    seeds: Iterable[int] | None = None,
    jobs: Count | None = None,
    progress: Progress = True,
    **settings: Any,
) -> TrainedRun | Runs:
    """Trains a policy, exports the best one, and returns the finished run.

    Args:
        algo: The name of an algorithm, such as `"ppo"`, or your own as a class or as `module:Class`.
            Without one, or with `"auto"`, tfq tries several on all cores and keeps the best.
        env: A Gymnasium id, `module:factory`, an environment, or a function that makes one. An algorithm that learns
            from `data` needs none.
        time: The wall time for the whole call, such as `"90s"`, `"2m"` or `"1h"`. It is two minutes where tfq chooses
            the algorithm. The run's `config.yaml` holds the counts that repeat it exactly.
        out: The run's folder. By default, it is a new `runs/ALGO_ENV_N`.
        config: A YAML file of settings, tfq's or RL Baselines3 Zoo's. The other arguments win over it.
        transforms: Functions from a `Rollout` to a `Rollout`. Only the learner sees their result.
        ray: The address of a running Ray cluster, as `HOST:PORT` or `auto`, for `seeds` or the setting `actors`.
        seeds: Trains a group, with one run for each of these seeds in `out/seed_S`.
        jobs: How many seeds or candidates train at once. By default, there is one for each core.
        progress: Whether to show progress in a terminal or a notebook. With `"always"`, it also writes plain lines to
            stderr anywhere else.
        **settings: Any setting, such as `steps=50_000` or `data="log.csv"`.

    Returns:
        A `TrainedRun`, or with `seeds` a `Runs` that holds one for each seed.

    Raises:
        UsageError: An argument or a setting is wrong, or the environment or the data does not fit.
        RunError: Training or the export failed.
        Interrupted: A signal stopped the run, which `resume` continues.
    """
    allowance = Allowance(None if time is None else seconds_in(time))
    execution = Execution(jobs, ray, transforms, progress)
    seeds = None if seeds is None else checked_seeds(seeds)
    if seeds is not None and allowance.seconds:
        raise UsageError(
            "--time cannot be combined with --seeds, since seeds compare only at equal steps. Give --steps."
        )
    try:
        request = request_for(algo, env, config, settings, allowance.seconds)
    except NoAlgorithm as missing:
        if seeds is not None:
            raise UsageError(
                "--seeds needs an algorithm. Give --algo, or the config.yaml of an automatic run."
            ) from None
        unchosen = open_request(missing, config)
    else:
        if seeds is None:
            return train_single(request.settings, out, execution, allowance)
        if "seed" in request.overridden:
            raise UsageError("--seeds and --seed both give the seed. Keep one.")
        return train_seeds(request.settings, seeds, out, execution)
    return train_automatic(unchosen, allowance, out, execution)
