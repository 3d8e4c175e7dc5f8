"""`tfq.train`: one run in this process, or a group of seeds in a pool of workers."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from tfq.envs.factory import EnvSource
from tfq.envs.transforms import Transform
from tfq.experiments.seeds import Runs, Sitting
from tfq.training.launch import begin, request_for
from tfq.training.progress import Display, is_watched
from tfq.training.results import TrainedRun
from tfq.utils.errors import UsageError

if TYPE_CHECKING:
    from tfq.training.trainer import Training


log = logging.getLogger(__name__)


Algo = str | type | None


@overload
def train(algo: Algo = ..., env: EnvSource | None = ..., *, seeds: Iterable[int], **settings: Any) -> Runs: ...
@overload
def train(algo: Algo = ..., env: EnvSource | None = ..., *, seeds: None = ..., **settings: Any) -> TrainedRun: ...
def train(
    algo: Algo = None,
    env: EnvSource | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    transforms: Sequence[Transform] = (),
    ray: str | None = None,
    seeds: Iterable[int] | None = None,
    jobs: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> TrainedRun | Runs:
    """Trains, exports, and returns the finished run. With `seeds`, it trains one for each, `jobs` at a time.

    `algo` is a name or a class. `env` is an id, an environment, or a function that makes one.
    """
    resolved, keys, _ = request_for(algo, env, config, settings)
    if seeds is None:
        refuse_jobs(jobs)
        return _complete(begin(resolved, out, transforms, ray), progress)
    return Sitting.begin(resolved, keys, seeds, out, jobs, ray, transforms).complete(progress)


def _complete(training: "Training", progress: bool) -> TrainedRun:
    with training:
        with Display() if progress and is_watched() else nullcontext() as display:
            for report in training:
                if display:
                    display.show(report)
        return training.finish()


def refuse_jobs(jobs: int | None) -> None:
    if jobs is not None:
        raise UsageError("--jobs says how many seeds run at once, and this is one run. A group is made with --seeds.")
