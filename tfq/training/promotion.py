"""`tfq.export`: a stored run's policy as the next version in a folder, if it scores enough."""

import logging
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from tfq.config.settings import Settings
from tfq.core.arguments import Place, path_of, require_one_of, whole
from tfq.core.errors import RunError, UsageError
from tfq.core.seeding import Stream
from tfq.envs.player import Player
from tfq.envs.recipe import EnvSource
from tfq.evaluation.playing import episode_seeds, play, warn_of_cap
from tfq.serving.loaded import LoadedPolicy
from tfq.serving.translating import Model
from tfq.storage.checkpoints import load_checkpoint
from tfq.storage.folder import RunFolder
from tfq.storage.objects import FOR_THE_POLICY, objects_held_by, require_objects, restored
from tfq.storage.recipes import played_on, selection_recipe, training_recipe
from tfq.training.release import NEEDED, export_state

log = logging.getLogger(__name__)

_FOR_PLAYING = ("eval_env", "wrappers")


def export(
    run: Place,
    to: str | Path,
    *,
    checkpoint: str | None = None,
    min_return: float | None = None,
    episodes: int | None = None,
    env: EnvSource | None = None,
    **objects: Any,
) -> Path:
    """Publishes a run's `best` or `last` policy as the next version in `to`, and returns that version's folder.

    With `min_return`, only if it scores that over `episodes` (100) fresh episodes. A run that is given by its path
    needs its unnamed objects again: `algo` and `encoder`, and for playing `env`, `eval_env` and `wrappers`.
    """
    for key in objects:
        if key not in (*FOR_THE_POLICY, *_FOR_PLAYING):
            raise UsageError(f"tfq.export takes no {key}. Its objects are algo, encoder, env, eval_env and wrappers.")
        if key in _FOR_PLAYING and min_return is None:
            raise UsageError(f"{key} only serves min_return. Add that, or leave it out.")
    if min_return is None and (episodes is not None or env is not None):
        raise UsageError("--episodes and --env only serve --min-return. Add that, or leave them out.")
    if checkpoint is not None:
        require_one_of(checkpoint, "checkpoint", ("best", "last"))
    if not isinstance(to, str | os.PathLike):
        raise UsageError(f"to must be the path of a folder of versions, not a {type(to).__name__}.")
    count = 100 if episodes is None else whole(episodes, "episodes")
    folder = RunFolder(path_of(run, "run"))
    folder.status()
    settings = restored(folder.config, "tfq.export", objects, objects_held_by(run))
    require_objects(settings, "tfq.export", FOR_THE_POLICY)
    if min_return is not None:
        require_objects(settings, "tfq.export", [*_FOR_PLAYING, *["env"] * (env is None)])
    return _export_run(folder, settings, Path(to), checkpoint, min_return, count, env)


def _export_run(
    folder: RunFolder,
    settings: Settings,
    base: Path,
    checkpoint: str | None,
    min_return: float | None,
    episodes: int,
    env: EnvSource | None,
) -> Path:
    """Works on a running run too. It takes no lock, and builds an environment only for `min_return`."""
    run, state = folder.path, load_checkpoint(folder, settings, only=NEEDED)
    if state is None:
        raise RunError(f"{run} has no checkpoint yet. Wait for the first one, or stop the run with Ctrl-C to save one.")
    if checkpoint == "best" and state["selection"]["best"] is None:
        raise UsageError(f"{run} has not been evaluated, so it has no best policy. Use --checkpoint last.")
    if min_return is None:
        return export_state(settings, state, base, checkpoint)

    recipe = selection_recipe(settings, training_recipe(settings, env))
    if env is not None and settings.eval_env:
        log.warning(f"--env has no effect, because the run's eval_env, {settings.eval_env}, is played.")

    def gate(model: Model) -> None:
        with closing(Player(recipe)) as player:
            seeds = episode_seeds(settings.seed, Stream.RELEASE, episodes)
            result = play(LoadedPolicy(model), player, seeds, settings.eval_max_steps)
        warn_of_cap(result, "eval_max_steps")
        played = f"{episodes} fresh episodes of {played_on(recipe.env, recipe.kwargs)}"
        score = f"The exported policy's mean return over {played} is {result.mean_return:.6g}"
        if not result.mean_return >= min_return:
            raise RunError(f"{score}, below --min-return {min_return:g}. Nothing was published.")
        log.info(f"{score}.")

    # The environment may change the working folder while it is played.
    return base / export_state(settings, state, base.absolute(), checkpoint, gate).name
