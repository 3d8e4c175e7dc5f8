"""Ways of putting an environment together that run without an error, and spoil the result."""

import gymnasium as gym

from tfq.envs.factory import EnvRecipe
from tfq.envs.instances import layers_of


def hazards_of(recipe: EnvRecipe, env: gym.Env) -> list[str]:
    found = []
    running = [layer for layer in layers_of(env) if getattr(layer, "update_running_mean", False) is True]
    names = " and ".join(dict.fromkeys(type(layer).__name__ for layer in running))
    if any(not isinstance(layer, gym.wrappers.NormalizeReward) for layer in running):
        found.append(
            f"The running statistics of {names} stay in each copy of the environment. They reach neither evaluation "
            "nor the export, so the export would be wrong. Take that out, and set normalize=true, which ships with it."
        )
    elif running:
        found.append(
            f"{names} puts returns in units that drift, so scores and the choice of the exported policy would be "
            "wrong. Take it out, and set normalize_reward=true (or normalize=true), which scales for the learner alone."
        )
    if recipe.atari and (kind := recipe.kwargs.get("obs_type", "grayscale")) != "grayscale":
        found.append(
            f"obs_type={kind} has no effect, because the atari setting reads the screen itself, in grey. Leave it out, "
            "or set atari=false, with a net_arch and normalize to suit."
        )
    return found
