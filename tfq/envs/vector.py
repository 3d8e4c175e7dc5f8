"""Several environments behind one step: in this process, in subprocesses, or natively vectorised."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from tfq.cores import usable_cores
from tfq.envs import native_atari
from tfq.envs.actions import describe_actions, for_step
from tfq.envs.observations import MASK, ObservationSpec
from tfq.envs.player import Arrival, EnvSpec, OpenEpisode, Outcome, Player, Steps
from tfq.envs.recipe import EnvRecipe, EnvSource, WrapperEntry, explained
from tfq.envs.workers import Workers
from tfq.errors import RunError, UsageError

# With fewer, its threads gain less than it loses by loading the ROM again for each episode's seed.
_CORES_FOR_NATIVE_ATARI = 2


class Envs(Protocol):
    spec: EnvSpec
    n_envs: int

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        """Resets the environments that have an entry in `seeds`, and steps the others."""

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        """`Player.replay` for each of these environments. The others may be left in any state."""

    def close(self) -> None: ...


def make_envs(
    env: EnvSource,
    n_envs: int = 1,
    *,
    vec_env: str = "auto",
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] = (),
    frame_stack: int = 1,
) -> Envs:
    """Environments for a `Collector`. The arguments mean what the settings of the same names do."""
    return vectorise(EnvRecipe(env, env_kwargs or {}, wrappers, frame_stack), n_envs, vec_env)


def automatic_kind(recipe: EnvRecipe, n_envs: int) -> str:
    gains = min(n_envs, usable_cores()) >= _CORES_FOR_NATIVE_ATARI
    return "native" if gains and not native_atari.obstacle(recipe) else "sync"


def vectorise(recipe: EnvRecipe, n_envs: int, vec_env: str) -> Envs:
    native = native_atari.NativeAtari if recipe.atari else NativeEnvs
    kinds: dict[str, Any] = {"sync": SyncEnvs, "subprocess": SubprocessEnvs, "native": native}
    kinds["auto"] = kinds[automatic_kind(recipe, n_envs)]
    if vec_env not in kinds:
        raise UsageError(f"vec_env must be one of {', '.join(kinds)}, not {vec_env!r}.")
    if n_envs < 1:
        raise UsageError(f"n_envs must be at least 1, not {n_envs}.")
    return kinds[vec_env](recipe, n_envs)


def _batched(outcomes: Sequence[Outcome]) -> Steps:
    if len(outcomes) == 1:
        # The usual case for replay. A player's arrays are copies already, so they only need a batch axis.
        only, reward, ended, cut, info = outcomes[0]
        return {name: array[None] for name, array in only.items()}, (reward,), (ended,), (cut,), (info,)
    observations, rewards, terminated, truncated, infos = zip(*outcomes, strict=True)
    observation = {name: np.array([each[name] for each in observations]) for name in observations[0]}
    return observation, rewards, terminated, truncated, infos


class SyncEnvs:
    def __init__(self, recipe: EnvRecipe, n_envs: int) -> None:
        self._players = [Player(recipe) for _ in range(n_envs)]
        self.spec, self.n_envs = self._players[0].spec, n_envs

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        each = for_step(self.spec.actions, actions)
        players = enumerate(self._players)
        return _batched([player.reset(seeds[i]) if i in seeds else player.step(each[i]) for i, player in players])

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        return {
            i: self._players[i].replay(seed, for_step(self.spec.actions, actions))
            for i, (seed, actions) in episodes.items()
        }

    def close(self) -> None:
        for player in self._players:
            player.close()


class SubprocessEnvs:
    def __init__(self, recipe: EnvRecipe, n_envs: int) -> None:
        recipe.resolve()
        self._workers = Workers(recipe, n_envs)
        self.spec, self.n_envs = self._workers.spec, n_envs

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        each = for_step(self.spec.actions, actions)
        calls = {i: ("reset", seeds[i]) if i in seeds else ("step", each[i]) for i in range(self.n_envs)}
        return _batched(self._workers.call(calls))

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        calls = {i: ("replay", seed, for_step(self.spec.actions, actions)) for i, (seed, actions) in episodes.items()}
        return dict(zip(calls, self._workers.call(calls), strict=True))

    def close(self) -> None:
        self._workers.close()


class NativeEnvs:
    """An id's own vector class. It seeds its episodes itself, so it cannot replay one."""

    def __init__(self, recipe: EnvRecipe, n_envs: int) -> None:
        env_id = recipe.resolve()
        if not isinstance(env_id, str) or gym.spec(env_id).vector_entry_point is None:
            raise UsageError(f"{recipe.name} has no native vector environment. Use vec_env=sync or subprocess.")
        if recipe.wrappers or recipe.frame_stack > 1:
            raise UsageError("vec_env=native takes no wrappers or frame_stack. Use vec_env=sync or subprocess.")
        with explained(env_id, recipe.kwargs):
            self._env = gym.make_vec(env_id, n_envs, "vector_entry_point", **recipe.kwargs)
        space = self._env.single_observation_space
        next_step = gym.vector.AutoresetMode.NEXT_STEP
        if (
            self._env.metadata.get("autoreset_mode", next_step) != next_step
            or space.shape is None
            or MASK in self._env.reset(seed=0)[1]
        ):
            raise UsageError("vec_env=native needs next-step autoreset, one array as the observation, and no mask.")
        self.spec = EnvSpec(ObservationSpec.of(space), describe_actions(self._env.single_action_space))
        self.n_envs = n_envs

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        if len(seeds) == self.n_envs:
            observation, info = self._env.reset(seed=seeds[0])
            reward = terminated = truncated = np.zeros(self.n_envs)
        else:
            observation, reward, terminated, truncated, info = self._env.step(actions.astype(self.spec.actions.dtype))
        (leaf,) = self.spec.observations.leaves
        observation = np.array(observation, leaf.dtype)
        if observation.shape[1:] != leaf.shape:
            raise RunError(f"{leaf.name!r} has shape {observation.shape[1:]}, but its space says {leaf.shape}")
        if not np.isfinite(reward).all():
            raise RunError(f"the rewards are {reward}")
        infos = [self._info_of(info, i) for i in range(self.n_envs)] if info else [{}] * self.n_envs
        endings = terminated.astype(bool).tolist(), truncated.astype(bool).tolist()
        return {leaf.name: observation}, reward.astype(float).tolist(), *endings, infos

    @staticmethod
    def _info_of(info: Mapping[str, Any], index: int) -> dict[str, Any]:
        """A vector environment marks under `_key` which of its environments gave `key`."""
        arrays = (key for key, values in info.items() if isinstance(values, np.ndarray))
        return {key: info[key][index] for key in arrays if f"_{key}" not in info or info[f"_{key}"][index]}

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        return dict.fromkeys(episodes)

    def close(self) -> None:
        self._env.close()
