"""ALE's own vector environment, which plays its games on threads, made to follow `atari.AtariProtocol`."""

from collections.abc import Mapping, Sequence

import gymnasium as gym
import numpy as np

from tfq.envs import atari
from tfq.envs.checked_env import Arrival, OpenEpisode, Steps
from tfq.envs.diagnostics.shared_state import Copy
from tfq.envs.factory import EnvRecipe
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.observations import Observation, ObservationSpec
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import UsageError
from tfq.utils.machine import usable_cores

_ARGUMENTS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
_FIRE = 1


def obstacle(recipe: EnvRecipe) -> str | None:
    """Why the native environment cannot play this recipe, if it cannot."""
    if not (recipe.atari and isinstance(recipe.env, str) and atari.is_atari(recipe.env)):
        return "it needs one of ALE's own ids"
    if recipe.wrappers:
        return "it takes no wrappers"
    if recipe.plant:
        return f"it takes no {recipe.plant.keys[0]}"
    if others := recipe.kwargs.keys() - _ARGUMENTS:
        return f"it does not take the argument {min(others)}"
    return None


class NativeAtari:
    copies: Sequence[Copy] = ()
    restarts_at_once = False

    def __init__(self, recipe: EnvRecipe, n_envs: int) -> None:
        if reason := obstacle(recipe):
            raise UsageError(f"vec_env=native cannot play {recipe.name}: {reason}. Use vec_env=sync or subprocess.")
        with recipe.make() as single:
            self._can_fire = single.get_wrapper_attr("fire") == _FIRE
            registered = gym.spec(str(recipe.resolve())).kwargs | dict(recipe.kwargs)
            self.spec = EnvSpec(
                ObservationSpec.of(atari.FRAMES, recipe.frame_stack), describe_actions(single.action_space)
            )
        from ale_py.vector_env import AtariVectorEnv

        # Rewards are clipped and frames are stacked on our side: its stacks start with zeros, and logs need raw scores.
        self._env = AtariVectorEnv(
            registered["game"],
            n_envs,
            num_threads=min(n_envs, usable_cores()),
            stack_num=1,
            noop_max=atari.MOST_NOOPS,
            use_fire_reset=self._can_fire,
            reward_clipping=False,
            **{key: value for key, value in registered.items() if key in _ARGUMENTS},
        )
        self.n_envs, self.hazards, self._frames = n_envs, list[str](), recipe.frame_stack
        self._stacks = np.zeros((n_envs, self._frames, *atari.FRAMES.shape), np.uint8)
        self._lives, self._must_serve = np.zeros(n_envs, int), np.zeros(n_envs, bool)

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        resetting = np.isin(np.arange(self.n_envs), list(seeds))
        reward = terminated = truncated = np.zeros(self.n_envs, bool)
        if not resetting.all():
            served = np.where(self._must_serve, _FIRE, actions).astype(np.int64)
            frames, reward, terminated, truncated, info = self._env.step(served)
            self._stacks = np.concatenate([self._stacks[:, 1:], frames], 1)
        if seeds:
            ordered = np.array([seeds[index] for index in sorted(seeds)])
            frames, info = self._env.reset(seed=ordered, options={"reset_mask": resetting})
            self._stacks = np.where(resetting[:, None, None, None], frames, self._stacks)
        self._must_serve = self._can_fire & (info["lives"] < self._lives) & ~resetting
        self._lives = info["lives"].copy()
        endings = (terminated & ~resetting).tolist(), (truncated & ~resetting).tolist()
        infos = [{key: values[index] for key, values in info.items()} for index in range(self.n_envs)]
        return self._observation(slice(None)), (reward * ~resetting).astype(float).tolist(), *endings, infos

    def _observation(self, which: int | slice) -> Observation:
        return {"observation": self._stacks[which] if self._frames > 1 else self._stacks[which, 0]}

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        """All games step together, so each starts as late as lets it arrive with the others."""
        totals, ended = np.zeros(self.n_envs), np.zeros(self.n_envs, bool)
        for left in range(max((len(actions) for _, actions in episodes.values()), default=0), -1, -1):
            row, playing = np.zeros(self.n_envs, np.int64), np.zeros(self.n_envs, bool)
            for index, (_, actions) in episodes.items():
                if len(actions) > left:
                    row[index], playing[index] = actions[-left - 1], True
            seeds = {index: seed for index, (seed, actions) in episodes.items() if len(actions) == left}
            _, rewards, terminated, truncated, _ = self.step(row, seeds)
            totals += playing * rewards
            ended |= playing & np.logical_or(terminated, truncated)
        return {index: None if ended[index] else (self._observation(index), totals[index]) for index in episodes}

    def close(self) -> None:
        self._env.close()
