"""An id's own vector class, which trains in place of the single environment that is evaluated."""

from contextlib import ExitStack, closing
from dataclasses import replace

import gymnasium as gym

from tfq.envs.batched.envs import BatchedEnvs
from tfq.envs.checked_env import CheckedEnv
from tfq.envs.factory import EnvRecipe
from tfq.utils.errors import UsageError

_REMEDY = "Use vec_env=sync or subprocess."


def native_envs(recipe: EnvRecipe, n_envs: int) -> BatchedEnvs:
    env_id = recipe.resolve()
    if not isinstance(env_id, str) or gym.spec(env_id).vector_entry_point is None:
        raise UsageError(f"{recipe.name} has no native vector environment. {_REMEDY}")
    if unfit := "wrappers" if recipe.wrappers else next(iter(recipe.plant.keys), None):
        raise UsageError(f"vec_env=native takes no {unfit}. {_REMEDY}")
    with ExitStack() as unless_compared:
        envs = unless_compared.enter_context(closing(BatchedEnvs(replace(recipe, num_envs=n_envs, is_native=True))))
        if gym.spec(env_id).entry_point:
            _compare_with_single(envs, recipe)
        unless_compared.pop_all()
    return envs


def _compare_with_single(envs: BatchedEnvs, recipe: EnvRecipe) -> None:
    try:
        single = CheckedEnv(recipe)
    except UsageError:
        # Its arguments may be the vector class's alone. Evaluation will say so, if it is on.
        return
    with closing(single):
        if not single.spec.has_spaces_of(envs.spec):
            mask = " and a mask" * bool(single.spec.observations.mask_source)
            envs.hazards.append(
                f"With vec_env=native, {recipe.name} has {envs.env.single_observation_space} and "
                f"{envs.env.single_action_space}. Alone, as it is evaluated, it has "
                f"{single.env.observation_space} and {single.env.action_space}{mask}. {_REMEDY}"
            )
