"""`tfq.tune`, and what it returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfq.envs.factory import EnvSource
from tfq.experiments.pools.progress import followed
from tfq.experiments.tuning.record import continued
from tfq.experiments.tuning.search import Finalist, Search
from tfq.experiments.tuning.search_space import built_in_space, read_space
from tfq.runs.environments import played_on, selection_recipe, stored_name, training_recipe
from tfq.runs.objects import require_objects
from tfq.runs.resolve import Request, changed
from tfq.training.launch import request_for
from tfq.training.progress import is_watched
from tfq.utils.arguments import MOST_RUNS, Place, path_of, whole
from tfq.utils.errors import UsageError
from tfq.utils.text import aligned, within


@dataclass(frozen=True, repr=False)
class Tuning:
    path: Path
    finalists: list[Finalist]  # the winner first
    # What they were scored on, which is empty for held-out episodes.
    env: str
    env_kwargs: Mapping[str, Any]

    @property
    def config(self) -> Path:
        """The winner's settings, for `train`."""
        return self.path / "best.yaml"

    def __repr__(self) -> str:
        rows: list[list[Any]] = [["trial", "mean", "each new seed", "changes"]]
        for each in self.finalists:
            scores = [*map(within, each.scores), *["failed"] * each.failures]
            changes = " ".join(f"{key}={str(value).replace(' ', '')}" for key, value in each.changes.items())
            rows.append([each.trial, within(each.mean), ", ".join(scores), changes or "none"])
        heading = f"Played on {played_on(self.env, self.env_kwargs)}" if self.env else "Scored on held-out episodes"
        return f"{heading}\n\n{aligned(rows)}"


def tune(
    algo: str | type | None = None,
    env: EnvSource | None = None,
    *,
    trials: int,
    out: Place,
    space: str | Path | None = None,
    finalists: int = 3,
    final_seeds: int = 3,
    jobs: int | None = None,
    ray: str | None = None,
    config: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Searches for better settings than those of `train`, leaving alone the ones that are given here.

    `trials` counts all that `out` holds, so the same call continues a study.
    """
    plan = {
        "trials": whole(trials, "trials", 1, 100 * MOST_RUNS),
        "finalists": whole(finalists, "finalists"),
        "final_seeds": whole(final_seeds, "final_seeds", 1, MOST_RUNS),
    }
    if not isinstance(space, str | os.PathLike | None):
        raise UsageError(f"space must be the path of a YAML file, not a {type(space).__name__}.")
    request = request_for(algo, env, config, settings)
    require_objects(request.settings, "tfq.tune")
    folder, file = path_of(out, "out"), None if space is None else Path(space)
    return search(request, file, folder, progress and is_watched(), jobs=jobs, ray=ray, **plan)


def search(request: Request, space: Path | None, out: Path, progress: bool, **plan: Any) -> Tuning:
    settings, fixed, in_file = request
    if "eval_share" in fixed and settings.enforced_eval_share:
        raise UsageError("Trials are compared at the same steps, so eval_share cannot leave evaluations out.")
    settings = changed(settings, {"eval_share": None}) if settings.enforced_eval_share else settings
    settings = continued(out, settings, fixed | in_file)
    dimensions = read_space(space, settings, fixed) if space else built_in_space(settings, fixed)
    study = Search(settings, dimensions, space is None, out.absolute(), **plan)
    for _ in followed(study.run(), "The same command continues the study.", progress):
        pass
    if not settings.env:
        return Tuning(study.out, study.ranking, "", {})
    judged_on = selection_recipe(settings, training_recipe(settings))
    return Tuning(study.out, study.ranking, stored_name(judged_on.env), judged_on.kwargs)
