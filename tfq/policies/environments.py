"""The environment of a baseline, which was trained on none, and how a policy reads an environment's lists."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfq.envs.atari import is_atari
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.policies.policy import InferencePolicy
from tfq.spaces.sequence_spaces import ListOptions
from tfq.utils.arguments import Count, check_argument
from tfq.utils.errors import UsageError
from tfq.utils.limits import MOST_ITEMS


def baseline_recipe(
    policy: InferencePolicy, env: EnvSource | None, kwargs: Mapping[str, Any], wrappers: Sequence[WrapperEntry] | None
) -> EnvRecipe:
    """An Atari game is played as a trained policy plays it, or the scores would mean different things."""
    env = policy.env if env is None else env
    if env is None:
        raise UsageError(f"{policy.name} was trained on no environment, so name one with --env, or env= in Python.")
    return EnvRecipe(env, kwargs, wrappers or (), atari=isinstance(env, str) and is_atari(env))


def list_options(choose_from: Any, max_items: Any) -> ListOptions:
    if not isinstance(choose_from, str | None):
        raise UsageError(f"choose_from must be the name of a list, not {choose_from!r:.80}.")
    given = ListOptions(None if max_items is None else check_argument(max_items, "max_items", Count), choose_from)
    if (given.max_items or 0) > MOST_ITEMS:
        raise UsageError(f"max_items is {max_items:,}, and the limit is {MOST_ITEMS:,}.")
    return given


def with_lists(recipe: EnvRecipe, choose_from: Any, max_items: Any, *policies: InferencePolicy | None) -> EnvRecipe:
    """A model knows how it reads lists. For a rule or random play, the caller says, here or when loading it."""
    present = list(filter(None, policies))
    given = list_options(choose_from, max_items)
    if not any(given):
        given = next((each.lists for each in present if not each.description), given)
    known = next((each.spec.observations.options for each in present if each.description), None)
    for name, value in given._asdict().items():
        if known and value is not None and value != getattr(known, name):
            raise UsageError(f"{name} serves a rule or random. This model keeps its own, {getattr(known, name)!r}.")
    return replace(recipe, lists=known or given)
