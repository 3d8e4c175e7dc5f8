"""Which environment to build: for training, for choosing the best policy, and for scoring a loaded one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from tfq.config.settings import Settings
from tfq.core.errors import UsageError
from tfq.envs.atari import is_atari
from tfq.envs.imports import reference_to, without_module
from tfq.envs.recipe import EnvRecipe, EnvSource, WrapperEntry
from tfq.serving.loaded import LoadedPolicy
from tfq.storage.folder import RunFolder

log = logging.getLogger(__name__)

UNNAMED = "<function>"


def stored_name(env: EnvSource) -> str:
    """What `config.yaml` says of an environment."""
    return env if isinstance(env, str) else reference_to(env) or UNNAMED


def played_on(env: EnvSource, kwargs: Mapping[str, Any]) -> str:
    """What a score is a score of."""
    arguments = ", ".join(f"{key}={value!r:.200}" for key, value in kwargs.items())
    return stored_name(env) + (f" with {arguments}" if arguments else "")


def training_recipe(settings: Settings, env: EnvSource | None = None) -> EnvRecipe:
    if env is None and settings.env == UNNAMED:
        raise UsageError(
            "This run's environment came from a Python function that has no importable name. "
            "Pass the function again as env=, or name it with --env module:factory."
        )
    return EnvRecipe(env or settings.env, settings.env_kwargs, settings.wrappers, settings.frame_stack, settings.atari)


def selection_recipe(settings: Settings, training: EnvRecipe) -> EnvRecipe:
    # Arguments that were meant for the training environment are not forced on another one.
    inherited = training.kwargs if is_same(settings.eval_env, settings.env) else {}
    return replace(training, env=settings.eval_env or training.env, kwargs={**inherited, **settings.eval_env_kwargs})


def evaluation_recipe(
    policy: LoadedPolicy, env: EnvSource | None, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None
) -> EnvRecipe:
    """A run's `config.yaml` is the user's own and may import. A model may come from anyone, so it never does."""
    told = policy._description
    if policy._run_folder:
        return given_recipe(RunFolder(policy._run_folder).settings(), env, kwargs, wrappers)
    never = "A model's own metadata never causes an import, so name"
    if env is None and (":" in told.env or not (told.env in gym.registry or is_atari(told.env))):
        raise UsageError(f"This policy was trained on {told.env!r}. {never} it with --env, or give the run folder.")
    if told.wrappers and wrappers is None:
        if is_same(env, told.env):
            raise UsageError(f"This policy was trained with the wrappers {told.wrappers}. {never} each with --wrapper.")
        log.warning(f"The policy was trained with the wrappers {told.wrappers}, which are not applied here.")
    trained = EnvRecipe(env or told.env, told.env_kwargs, (), told.frame_stack, told.atari)
    return _overridden(trained, told.env, kwargs, wrappers)


def given_recipe(
    settings: Settings, env: EnvSource | None, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None = None
) -> EnvRecipe:
    """A run's training environment, with what a command line says instead."""
    return _overridden(training_recipe(settings, env), settings.env, kwargs, wrappers)


def _overridden(
    trained: EnvRecipe, trained_on: str, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None
) -> EnvRecipe:
    is_kept = is_same(trained.env, trained_on)
    if not is_kept and (dropped := trained.kwargs.keys() - kwargs.keys()):
        log.warning(f"This is not {trained_on}, so it does not get that environment's {', '.join(sorted(dropped))}.")
    return replace(
        trained,
        kwargs={**(trained.kwargs if is_kept else {}), **kwargs},
        wrappers=trained.wrappers if wrappers is None else wrappers,
    )


def is_same(env: EnvSource | None, trained_on: str) -> bool:
    """`Shop-v0` and `shop:Shop-v0` are one environment, and whatever is offered for an unnamed function is that."""
    if env is None or trained_on == UNNAMED:
        return True
    return without_module(stored_name(env)) == without_module(trained_on)
