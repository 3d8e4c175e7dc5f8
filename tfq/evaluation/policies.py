"""`tfq.load` and `tfq.evaluate`: from any source to a policy, and to its score."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from tfq.core.arguments import Place, path_of, whole
from tfq.core.errors import UsageError
from tfq.core.seeding import Stream
from tfq.envs.player import Player
from tfq.envs.recipe import EnvRecipe, EnvSource, WrapperEntry
from tfq.evaluation.baselines import Baseline, Rule, Seated, is_baseline
from tfq.evaluation.loaded_baseline import LoadedBaseline
from tfq.evaluation.playing import Evaluation, Plays, episode_seeds, play, warn_of_cap
from tfq.evaluation.video import Video
from tfq.serving.loaded import LoadedPolicy
from tfq.serving.sources import load_model
from tfq.storage.objects import objects_held_by
from tfq.storage.recipes import evaluation_recipe, stored_name

log = logging.getLogger(__name__)


@overload
def load(source: Place, *, timeout: float = ...) -> LoadedPolicy: ...  # type: ignore[overload-overlap]
@overload
def load(source: str | Rule, *, env: EnvSource | None = ..., seed: int | None = ...) -> LoadedBaseline: ...
def load(
    source: Any, *, timeout: float = 10.0, env: EnvSource | None = None, seed: int | None = None
) -> LoadedPolicy | LoadedBaseline:
    """Loads a run, a SavedModel, the highest version in a base folder, a served model, a rule, or `random`.

    A served model is `http://HOST:PORT/v1/models/NAME` or `grpc://HOST:PORT/NAME`, optionally followed by
    `/versions/N` or `/labels/L`. It stays with the version that it finds, and each request waits `timeout` seconds.

    A rule is a function of the observation, or its `module:function`. A rule and `random` take their spaces from
    `env`, and their random actions from `seed`.
    """
    if is_baseline(source):
        return LoadedBaseline(Baseline(source), env, None if seed is None else whole(seed, "seed", 0))
    if env is not None or seed is not None:
        raise UsageError("env and seed serve a rule or random. A model knows its spaces, and draws unseeded.")
    return load_model(source if isinstance(source, str) else path_of(source, "A source that is no rule"), timeout)


def evaluate(
    policy: LoadedPolicy | LoadedBaseline | Place | Rule,
    env: EnvSource | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    stochastic: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] | None = None,
    max_steps: int | None = None,
    render: bool = False,
    video: str | Path | None = None,
    timeout: float = 10.0,
) -> Evaluation:
    """Scores a loaded policy, or any source of `tfq.load`, on episodes that training has never seen.

    Without `env`, it plays the environment that the policy was trained on.
    """
    if episodes < 1 or seed < 0 or (max_steps is not None and max_steps < 1):
        raise UsageError("episodes and max_steps must be at least 1, and seed at least 0.")
    if render and video:
        raise UsageError("An environment has one render mode at a time. Choose render or video.")
    with ExitStack() as stack:
        recording = stack.enter_context(closing(Video(Path(video)))) if video else None
        loaded: Any = policy
        if not isinstance(loaded, LoadedPolicy | LoadedBaseline):
            loaded = stack.enter_context(load(loaded, timeout=timeout))
        if stochastic and isinstance(loaded, LoadedBaseline):
            loaded._baseline.require_can_sample()
        recipe = named = recipe_for(loaded, policy, env, env_kwargs or {}, wrappers)
        if render or video:
            recipe = replace(recipe, kwargs={**recipe.kwargs, "render_mode": "human" if render else "rgb_array"})
        player = stack.enter_context(closing(Player(recipe, watches=True)))
        for hazard in player.hazards:
            log.warning(hazard)
        plays: Plays = loaded if isinstance(loaded, LoadedPolicy) else Seated(loaded._baseline, player, seed)
        each_step = (lambda: _record(player, recording)) if recording else None
        result = play(plays, player, episode_seeds(seed, Stream.EVALUATION, episodes), max_steps, stochastic, each_step)
    warn_of_cap(result, "--max-steps")
    return replace(result, env=stored_name(named.env), env_kwargs=named.kwargs)


def recipe_for(
    policy: LoadedPolicy | LoadedBaseline,
    source: Any,
    env: EnvSource | None,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry] | None,
) -> EnvRecipe:
    """If `source` is what `train` returned, it still has the environment and the wrappers that had no name."""
    if isinstance(policy, LoadedBaseline):
        return policy._baseline.recipe(policy._env if env is None else env, kwargs, wrappers)
    return evaluation_recipe(policy, env, kwargs, wrappers, objects_held_by(source))


def _record(player: Player, recording: Video) -> None:
    with player.surroundings:
        recording.add(player.env)
