"""Binding any policy to an open environment, whatever it was trained on."""

import logging

import numpy as np

from tfq.config.types import wrapper_list
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.evaluation.best_constant import find_constant
from tfq.policies.actor import Actor
from tfq.policies.policy import InferencePolicy
from tfq.policies.secrets import withheld_wrappers
from tfq.utils.errors import UsageError

log = logging.getLogger(__name__)


def bind(
    policy: InferencePolicy, env: CheckedEnv, stochastic: bool = False, seed: int | np.random.Generator = 0
) -> Actor:
    """`constant` first searches this environment for its action, unless it has one."""
    find_constant(policy, env)
    return policy.bind(env.spec, stochastic=stochastic, seed=seed, action_space=env.action_space)


def bind_rival(policy: InferencePolicy, env: CheckedEnv, recipe: EnvRecipe, seed: int = 0) -> Actor:
    """The environment was made for another policy. Rewards must be the same for both, so the wrappers are."""
    theirs = policy.description.wrappers if policy.description else []
    ours = list(recipe.wrappers)
    if theirs and withheld_wrappers(theirs) != withheld_wrappers(wrapper_list(ours)):
        log.warning(f"{policy.name} was trained with the wrappers {theirs}, and plays here with {ours}.")
    try:
        return bind(policy, env, seed=seed)
    except UsageError as error:
        raise UsageError(f"{policy.name} cannot play here. {error}") from None
