"""`tfq.load`: from any source to a policy, and to the environment that it plays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, overload

from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.policies.loaded_baseline import LoadedBaseline
from tfq.policies.logged import LoggingPolicy
from tfq.policies.policy import LoadedPolicy
from tfq.policies.rule import Baseline, Rule, is_baseline
from tfq.policies.sources import load_model
from tfq.spaces.sequence_spaces import ListOptions
from tfq.utils.arguments import Place, path_of, whole
from tfq.utils.errors import UsageError
from tfq.utils.limits import MOST_ITEMS
from tfq.utils.references import target_of

Loaded = LoadedPolicy | LoadedBaseline
Source = Loaded | Place | Rule


@overload
def load(source: Place | Rule, *, log: str | os.PathLike[str], **others: Any) -> LoggingPolicy: ...
@overload
def load(source: Place, *, timeout: float = ...) -> LoadedPolicy: ...  # type: ignore[overload-overlap]
@overload
def load(
    source: str | Rule, *, env: EnvSource | None = ..., seed: int | None = ..., **lists: Any
) -> LoadedBaseline: ...
def load(  # type: ignore[misc]
    source: Any,
    *,
    timeout: float = 10.0,
    env: EnvSource | None = None,
    seed: int | None = None,
    log: str | os.PathLike[str] | None = None,
    choose_from: str | None = None,
    max_items: int | None = None,
) -> Loaded | LoggingPolicy:
    """Loads a run, an export in any format, the highest version in a base folder, a served model, a rule, or `random`.

    A served model is `http://HOST:PORT/v1/models/NAME` or `grpc://HOST:PORT/NAME`, optionally followed by
    `/versions/N` or `/labels/L`. It stays with the version that it finds, and each request waits `timeout` seconds.

    A rule is a function of the observation, or its `module:function`. A rule and `random` take their spaces from
    `env`, with `choose_from` and `max_items`, and their random actions from `seed`.

    With `log`, each decision and its `outcome` are written to that folder, which `train` takes as `data`.
    """
    policy: Loaded
    lists = _list_options(choose_from, max_items)
    if any(lists) and env is None:
        raise UsageError("choose_from and max_items describe the env of a rule or random. A model knows its own.")
    if is_baseline(source):
        policy = LoadedBaseline(Baseline(source), env, None if seed is None else whole(seed, "seed", 0), lists)
    elif env is not None or seed is not None:
        raise UsageError("env and seed serve a rule or random. A model knows its spaces, and draws unseeded.")
    else:
        policy = load_model(source if isinstance(source, str) else path_of(source, "A source that is no rule"), timeout)
    return policy if log is None else LoggingPolicy(policy, path_of(log, "log"))


@contextmanager
def opened(source: Any, timeout: float = 10.0) -> Iterator[Loaded]:
    """One that is loaded already stays open. What is played here is no part of its log."""
    source = target_of(source)
    if isinstance(source := source._policy if isinstance(source, LoggingPolicy) else source, Loaded):
        yield source
        return
    with load(source, timeout=timeout) as policy:
        yield policy


def name_of(source: Any, policy: Loaded) -> str:
    if isinstance(policy, LoadedBaseline):
        return policy._baseline.name
    place = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
    return os.fspath(place) if place else f"a loaded {policy._description.algo} policy"


def recipe_for(
    policy: Loaded,
    source: Any,
    env: EnvSource | None,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry] | None,
) -> EnvRecipe:
    """If `source` is what `train` returned, it still has the environment and the wrappers that had no name."""
    # Here, since they bring the settings of every algorithm, which a policy that only acts need not wait for.
    from tfq.runs.environments import evaluation_recipe
    from tfq.runs.objects import objects_held_by

    if isinstance(policy, LoadedBaseline):
        return policy._baseline.recipe(policy._env if env is None else env, kwargs, wrappers)
    return evaluation_recipe(policy, env, kwargs, wrappers, objects_held_by(source))


def _list_options(choose_from: Any, max_items: Any) -> ListOptions:
    if not isinstance(choose_from, str | None):
        raise UsageError(f"choose_from must be the name of a list, not {choose_from!r:.80}.")
    given = ListOptions(None if max_items is None else whole(max_items, "max_items"), choose_from)
    if (given.max_items or 0) > MOST_ITEMS:
        raise UsageError(f"max_items is {max_items:,}, and the limit is {MOST_ITEMS:,}.")
    return given


def with_lists(recipe: EnvRecipe, choose_from: Any, max_items: Any, *policies: Loaded | None) -> EnvRecipe:
    """A model knows how it reads lists. For a rule or random play, the caller says, here or when loading it."""
    given = _list_options(choose_from, max_items)
    if not any(given):
        given = next((each._lists for each in policies if isinstance(each, LoadedBaseline)), given)
    known = next((each._spec.observations.options for each in policies if isinstance(each, LoadedPolicy)), None)
    for name, value in given._asdict().items():
        if known and value is not None and value != getattr(known, name):
            raise UsageError(f"{name} serves a rule or random. This model keeps its own, {getattr(known, name)!r}.")
    return replace(recipe, lists=known or given)
