"""`tfq.load`: from any source to a policy that acts."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace

from tfq.envs.factory import EnvSource
from tfq.envs.turns import open_turn_based
from tfq.evaluation.best_constant import find_constant
from tfq.policies.backends.base import Model
from tfq.policies.backends.fallback import ModelWithFallback
from tfq.policies.backends.rule import Rule
from tfq.policies.decision_logger import LoggingActor
from tfq.policies.environments import baseline_recipe, list_options
from tfq.policies.loaded_policy import LoadedPolicy
from tfq.policies.policy import InferencePolicy
from tfq.policies.shared_actor import SharedActor
from tfq.policies.sources import is_baseline, load_baseline, load_model
from tfq.spaces.sequence_spaces import ListOptions
from tfq.utils.arguments import Place, Seed, check_argument, path_of
from tfq.utils.errors import UsageError


def load(
    source: Place | Rule,
    *,
    timeout: float = 10.0,
    env: EnvSource | None = None,
    seed: int | None = None,
    log: str | os.PathLike[str] | None = None,
    fallback: str | Rule | None = None,
    choose_from: str | None = None,
    max_items: int | None = None,
) -> LoadedPolicy:
    """Loads a policy, so that you can ask it for actions.

    A served model is `http://HOST:PORT/v1/models/NAME` or `grpc://HOST:PORT/NAME`, optionally followed by
    `/versions/N` or `/labels/L`. The policy stays with the version that it finds.

    Args:
        source: A run, an export in any format, a folder of versions, a served model, `"random"`, `"constant"`, or a
            rule. A rule is a function of the observation, or its `module:function`.
        timeout: The seconds to wait for each answer of a server.
        env: The environment whose spaces a rule, `"random"` or `"constant"` takes. A model knows its own.
        seed: Seeds the random actions of a policy that is no model.
        log: A folder to write each decision and its `outcome` to, which `train` takes as `data`.
        fallback: A rule that acts wherever an export with limits falls back, in the place of its fixed action.
        choose_from: The list in the observation of `env` that the action indexes.
        max_items: The most items in a list of `env`.

    Returns:
        A `LoadedPolicy`. Close it, or use it in a `with` block.
    """
    lists = list_options(choose_from, max_items)
    if any(lists) and env is None:
        raise UsageError("choose_from and max_items describe the env of a rule or random. A model knows its own.")
    if is_baseline(source):
        if fallback is not None:
            raise UsageError("fallback serves an export with limits. A rule or random never falls back.")
        seed = None if seed is None else check_argument(seed, "seed", Seed)
        policy = load_baseline(source) if env is None else _with_spaces(load_baseline(source), env, lists)
    elif env is not None or seed is not None:
        raise UsageError("env and seed serve a rule or random. A model knows its spaces, and draws unseeded.")
    else:
        policy = load_model(source, timeout)
    with ExitStack() as on_failure:
        on_failure.callback(policy.close)
        if fallback is not None:
            assert isinstance(policy.backend, Model)
            policy = replace(policy, backend=ModelWithFallback(policy.backend, fallback))
        actor = SharedActor(policy.backend, seed) if log is None else LoggingActor(policy, seed, path_of(log, "log"))
        on_failure.pop_all()
    return LoadedPolicy(policy, actor)


def _with_spaces(baseline: InferencePolicy, source: EnvSource, lists: ListOptions) -> InferencePolicy:
    with closing(open_turn_based(replace(baseline_recipe(baseline, source, {}, None), lists=lists))) as env:
        find_constant(baseline, env)
        return replace(baseline, backend=baseline.backend.at(env.spec, env.action_space), env=source, lists=lists)
