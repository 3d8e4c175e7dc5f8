"""From a checkpoint to a published SavedModel."""

import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfq.config.settings import Settings
from tfq.core.errors import RunError, UsageError
from tfq.core.seeding import Stream
from tfq.core.spec import EnvSpec
from tfq.envs.player import Player
from tfq.envs.recipe import EnvSource
from tfq.evaluation.playing import episode_seeds, play, warn_of_cap
from tfq.serving.description import Description
from tfq.serving.loaded import LoadedPolicy, Model
from tfq.storage.checkpoints import load_checkpoint
from tfq.storage.folder import RunFolder
from tfq.storage.objects import FOR_THE_POLICY, require_objects
from tfq.storage.recipes import played_on, selection_recipe, training_recipe

if TYPE_CHECKING:
    from tfq.nn.policy import Policy

log = logging.getLogger(__name__)

NEEDED = ("spec", "last", "selection", "observations")


def export_run(
    run: Path,
    base: Path,
    checkpoint: str | None = None,
    min_return: float | None = None,
    episodes: int = 100,
    env: EnvSource | None = None,
) -> Path:
    """Works on a running run too. It takes no lock, and builds an environment only for `min_return`."""
    folder = RunFolder(run)
    settings = folder.settings()
    state = load_checkpoint(folder, settings, only=NEEDED)
    if state is None:
        raise RunError(f"{run} has no checkpoint yet. Wait for the first one, or stop the run with Ctrl-C to save one.")
    if checkpoint == "best" and state["selection"]["best"] is None:
        raise UsageError(f"{run} has not been evaluated, so it has no best policy. Use --checkpoint last.")
    if min_return is None:
        return export_state(settings, state, base, checkpoint)

    recipe = selection_recipe(settings, training_recipe(settings, env))
    if env and settings.eval_env:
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


def require_same_layout(state: dict[str, Any], policy: "Policy") -> None:
    """Networks of format 1 followed Keras's global setting, which decides the order in which an array is flattened."""
    from tfq.nn.backend import keras

    is_flattened = any(len(feature.shape) > 1 for feature in policy.features.by_input.values())
    if state.get("format") == 1 and is_flattened and keras.config.image_data_format() == "channels_first":
        raise UsageError(
            "This run has format 1, whose weights depend on Keras's image_data_format, and that is channels_first. If "
            "it was so in training too, go on with the tfq that made the run. Otherwise set it to channels_last."
        )


def policy_of(settings: Settings, state: dict[str, Any], checkpoint: str | None) -> tuple["Policy", dict[str, Any]]:
    """The best or the last policy of a checkpoint's state, and the snapshot that it was loaded from."""
    require_objects(settings, "tfq.export", FOR_THE_POLICY)
    from tfq.algorithms.registry import make_agent

    wants_best = checkpoint == "best" if checkpoint else bool(settings.eval_freq)
    snapshot = (wants_best and state["selection"]["best"]) or state["last"]
    policy = make_agent(settings, EnvSpec.from_json(state["spec"])).policy
    require_same_layout(state, policy)
    policy.load(snapshot)
    return policy, snapshot


def export_state(
    settings: Settings, state: dict[str, Any], base: Path, checkpoint: str | None = None, gate: Any = None
) -> Path:
    from tfq.exporting.publishing import export

    # The checkpoint may be older than the run's move to another environment.
    settings = settings.model_copy(update={"env": state.get("env", settings.env)})
    policy, snapshot = policy_of(settings, state, checkpoint)
    scores = {"run_steps": state["step"], "policy_steps": snapshot["step"]}
    if "mean_return" in snapshot:
        scores |= {"selection_mean_return": snapshot["mean_return"], "selection_episodes": snapshot["episodes"]}
        scores |= {"selection_env": snapshot["played_on"]} if "played_on" in snapshot else {}
    description = Description.of(settings, policy, scores)
    return export(policy, snapshot["reward_scale"], description, state["observations"], base, gate)
