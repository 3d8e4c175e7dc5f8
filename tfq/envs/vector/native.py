"""An id's own vector class. It seeds its episodes itself, so it cannot replay one."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from tfq.envs.checked_env import Arrival, CheckedEnv, OpenEpisode, Steps
from tfq.envs.constructor_errors import explained
from tfq.envs.diagnostics.shared_state import Copy
from tfq.envs.factory import EnvRecipe
from tfq.envs.isolation.surroundings import Surroundings, own_copy
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.observations import MASK, ObservationSpec
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UnfitEnvironment, UsageError

_REMEDY = "Use vec_env=sync or subprocess."


class NativeEnvs:
    copies: Sequence[Copy] = ()

    def __init__(self, recipe: EnvRecipe, n_envs: int) -> None:
        env_id = recipe.resolve()
        if not isinstance(env_id, str) or gym.spec(env_id).vector_entry_point is None:
            raise UsageError(f"{recipe.name} has no native vector environment. {_REMEDY}")
        if recipe.wrappers or recipe.frame_stack > 1:
            raise UsageError(f"vec_env=native takes no wrappers or frame_stack. {_REMEDY}")
        if recipe.plant:
            raise UsageError(f"vec_env=native takes no {recipe.plant.keys[0]}. {_REMEDY}")
        if any(recipe.lists):
            raise UsageError(f"vec_env=native takes no choose_from or max_items. {_REMEDY}")
        self.n_envs, self.hazards = n_envs, list[str]()
        self._surroundings = Surroundings(recipe.folder)
        with self._surroundings, explained(env_id):
            self._env = gym.make_vec(env_id, n_envs, "vector_entry_point", **own_copy(dict(recipe.kwargs)))
        try:
            self.spec = self._inspect()
            if gym.spec(env_id).entry_point:
                self._compare_with_single(recipe)
        except BaseException:
            self.close()
            raise

    def _inspect(self) -> EnvSpec:
        space, next_step = self._env.single_observation_space, gym.vector.AutoresetMode.NEXT_STEP
        if self._env.metadata.get("autoreset_mode", next_step) != next_step or space.shape is None:
            raise UsageError(f"vec_env=native needs next-step autoreset, and one array as the observation. {_REMEDY}")
        if self._env.single_action_space.shape is None:
            raise UsageError(f"vec_env=native needs one array as the action. {_REMEDY}")
        return EnvSpec(ObservationSpec.of(space), describe_actions(self._env.single_action_space))

    def _compare_with_single(self, recipe: EnvRecipe) -> None:
        """Evaluation and `tfq evaluate` play the id's single environment."""
        try:
            single = CheckedEnv(recipe)
        except UsageError:
            # Its arguments may be the vector class's alone. Evaluation will say so, if it is on.
            return
        with closing(single):
            if not single.spec.has_spaces_of(self.spec):
                mask = " and a mask" * bool(single.spec.observations.mask_source)
                self.hazards.append(
                    f"With vec_env=native, {recipe.name} has {self._env.single_observation_space} and "
                    f"{self._env.single_action_space}. Alone, as it is evaluated, it has "
                    f"{single.env.observation_space} and {single.env.action_space}{mask}. {_REMEDY}"
                )

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        with self._surroundings:
            if len(seeds) == self.n_envs:
                observation, info = self._env.reset(seed=seeds[0])
                outcome = [np.zeros(self.n_envs)] * 3
            else:
                observation, *outcome, info = self._env.step(actions.astype(self.spec.actions.dtype))
        reward, terminated, truncated = (np.reshape(each, self.n_envs) for each in outcome)
        (leaf,) = self.spec.observations.leaves
        observation = np.array(observation, leaf.dtype)
        if observation.shape[1:] != leaf.shape:
            raise RunError(f"{leaf.label} has shape {observation.shape[1:]}, but its space says {leaf.shape}")
        if not np.isfinite(reward).all():
            raise RunError(f"the rewards are {reward}")
        if info and info.get(MASK) is not None and self.spec.actions.is_discrete:
            raise UnfitEnvironment(f"vec_env=native takes no mask. {_REMEDY}")
        infos = [_info_of(info, i) for i in range(self.n_envs)] if info else [{}] * self.n_envs
        endings = terminated.astype(bool).tolist(), truncated.astype(bool).tolist()
        return {leaf.name: observation}, reward.astype(float).tolist(), *endings, infos

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        return dict.fromkeys(episodes)

    def close(self) -> None:
        with self._surroundings:
            self._env.close()


def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """A vector environment marks under `_key` which of its environments gave `key`."""
    arrays = (key for key, values in info.items() if isinstance(values, np.ndarray))
    return {key: info[key][index] for key in arrays if f"_{key}" not in info or info[f"_{key}"][index]}
