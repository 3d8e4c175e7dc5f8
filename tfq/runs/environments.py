"""Which environment to build: for training, for choosing the best policy, and for scoring a loaded one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from tfq.config.settings import Settings
from tfq.envs.atari import is_atari
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry, parts_of
from tfq.envs.imports import without_module
from tfq.envs.instances import layers_of, named_env
from tfq.envs.plant import IDEAL
from tfq.policies.environments import baseline_recipe
from tfq.policies.metadata import Description
from tfq.policies.policy import InferencePolicy
from tfq.policies.secrets import WITHHELD, withheld_arguments
from tfq.policies.sources import run_around
from tfq.runs.folder import RunFolder
from tfq.runs.objects import missing_keys, objects_held_by, require_objects
from tfq.utils.errors import UsageError
from tfq.utils.references import is_placeholder, reference_to, target_of

log = logging.getLogger(__name__)


def stored_name(env: EnvSource) -> str:
    """Returns what `config.yaml` says of an environment."""
    return str(named_env(env))


def played_on(env: EnvSource, kwargs: Mapping[str, Any]) -> str:
    """Returns the words for what a score was played on."""
    arguments = ", ".join(f"{key}={value!r:.200}" for key, value in kwargs.items())
    return stored_name(env) + (f" with {arguments}" if arguments else "")


def training_recipe(settings: Settings, env: EnvSource | None = None) -> EnvRecipe:
    if env is None:
        _require_named(settings.env)
        require_objects(settings, "this function", ["env"])
    source = settings.env if env is None else env
    parts = settings.env_kwargs, settings.wrappers, settings.frame_stack, settings.atari
    needs_final = getattr(settings, "her", "none") != "none"
    return EnvRecipe(source, *parts, needs_final=needs_final, lists=settings.list_options, plant=settings.plant)


def _require_named(env: str) -> None:
    if not env:
        raise UsageError("This policy was learned from a log, so name an environment with --env, or env= in Python.")


def selection_recipe(settings: Settings, training: EnvRecipe) -> EnvRecipe:
    # Arguments that were meant for the training environment are not forced on another one.
    if is_placeholder(settings.eval_env):
        require_objects(settings, "this function", ["eval_env"])
        is_kept = target_of(settings.eval_env) is training.env
    else:
        is_kept = is_same(settings.eval_env, settings.env)
    inherited = training.kwargs if is_kept else {}
    drawn = training.plant.randomize if is_kept else {}
    plant = replace(training.plant, randomize={key: drawn[key] for key in drawn if key not in settings.eval_env_kwargs})
    kwargs = {**inherited, **settings.eval_env_kwargs}
    return replace(training, env=settings.eval_env or training.env, kwargs=kwargs, plant=plant)


def recipe_for(
    policy: InferencePolicy,
    source: Any,
    env: EnvSource | None,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry] | None,
) -> EnvRecipe:
    """If `source` is what `train` returned, it still has the environment and the wrappers that had no name."""
    if policy.description is None:
        return baseline_recipe(policy, env, kwargs, wrappers)
    return _trained_recipe(policy, policy.description, env, kwargs, wrappers, objects_held_by(source))


def _trained_recipe(
    policy: InferencePolicy,
    told: Description,
    env: EnvSource | None,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry] | None,
    at_hand: Mapping[str, Any],
) -> EnvRecipe:
    """A run's `config.yaml` is the user's own and may import. A model may come from anyone, so it never does."""
    lists = told.spec.observations.options
    if policy.run_folder:
        held = {key: at_hand[key] for key in ("env", "wrappers") if key in at_hand and env is None}
        settings = RunFolder(policy.run_folder).env_settings().model_copy(update=held)
        return replace(given_recipe(settings, env, kwargs, wrappers), lists=lists)
    if env is None:
        _require_named(told.env)
    if env is None and is_placeholder(told.env):
        raise UsageError(f"This policy was trained on {told.env}, which has no importable name. Pass it as env.")
    never = "A model's own metadata never causes an import, so name"
    if env is None and (":" in told.env or not (told.env in gym.registry or is_atari(told.env))):
        raise UsageError(f"This policy was trained on {told.env!r}. {never} it with --env, or give the run folder.")
    trained = EnvRecipe(
        told.env if env is None else env,
        _arguments_of(told, policy.folder),
        (),
        told.frame_stack,
        told.atari,
        lists=lists,
    )
    if told.wrappers and wrappers is None:
        if any(is_placeholder(parts_of(entry)[0]) for entry in told.wrappers):
            _go_without(told.wrappers, env, told.env)
        elif is_same(trained.env, told.env) and not isinstance(env, gym.Env):
            raise UsageError(f"This policy was trained with the wrappers {told.wrappers}. {never} each with --wrapper.")
        else:
            log.warning(f"The policy was trained with the wrappers {told.wrappers}, which are not applied here.")
    recipe = _overridden(trained, env, told.env, kwargs, wrappers)
    if missing := [name for name, value in recipe.kwargs.items() if name not in kwargs and value == WITHHELD]:
        flags = " ".join(f"--env-kwarg {name}=VALUE" for name in missing)
        raise UsageError(
            f"This policy's environment needs {', '.join(missing)}, and an export holds no argument that has text. "
            f"Give {flags} (env_kwargs= in Python), or give the run folder."
        )
    return recipe


def _arguments_of(told: Description, folder: Path | None) -> Mapping[str, Any]:
    """Includes what the export withholds, if it still lies in its run."""
    if WITHHELD in told.env_kwargs.values() and folder and (run := run_around(folder)):
        settings = RunFolder(run).env_settings()
        if settings.env == told.env and withheld_arguments(settings.env_kwargs) == told.env_kwargs:
            return settings.env_kwargs
    return told.env_kwargs


def _go_without(wrappers: list[Any], env: EnvSource | None, trained_on: str) -> None:
    """An instance or a function may well have them on already. The name that the run was trained on does not."""
    if env is None or (isinstance(env, str) and without_module(env) == without_module(trained_on)):
        raise UsageError(
            f"This policy was trained with the wrappers {wrappers}, which came from Python, with no importable name. "
            "Pass the same again as wrappers=, or pass an env that is wrapped already."
        )
    log.warning(f"The policy was trained with the wrappers {wrappers}, which are not applied here.")


def given_recipe(
    settings: Settings, env: EnvSource | None, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None = None
) -> EnvRecipe:
    """Returns a run's training environment as it is given, with what a command line says instead."""
    recipe = replace(training_recipe(settings, env), plant=IDEAL)
    if wrappers is None and "wrappers" in missing_keys(settings):
        _go_without(settings.wrappers, env, settings.env)
        wrappers = ()
    if wrappers is None and isinstance(env, gym.Env):
        worn = {reference_to(type(layer)) for layer in layers_of(env)}
        if twice := [name for name, _ in map(parts_of, settings.wrappers) if name in worn]:
            log.warning(f"The environment has {twice[0]} already, and gets the run's too. wrappers=[] adds none.")
    return _overridden(recipe, env, settings.env, kwargs, wrappers)


def _overridden(
    trained: EnvRecipe,
    given: EnvSource | None,
    trained_on: str,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry] | None,
) -> EnvRecipe:
    # An instance is played as it was made.
    is_kept = is_same(trained.env, trained_on) and not isinstance(given, gym.Env)
    if not is_kept and (dropped := trained.kwargs.keys() - kwargs.keys()):
        other = "an instance" if isinstance(given, gym.Env) else f"not {trained_on}"
        log.warning(f"This is {other}, so it does not get that environment's {', '.join(sorted(dropped))}.")
    return replace(
        trained,
        kwargs={**(trained.kwargs if is_kept else {}), **kwargs},
        wrappers=trained.wrappers if wrappers is None else wrappers,
    )


def is_same(env: EnvSource | None, trained_on: str) -> bool:
    """`Shop-v0` and `shop:Shop-v0` are one environment, and whatever is offered for an unnamed one is that."""
    if env is None or is_placeholder(trained_on):
        return True
    return without_module(stored_name(env)) == without_module(trained_on)
