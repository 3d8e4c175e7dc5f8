"""A vector environment in any of its three autoreset modes, with all that it gives checked."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tfq.envs.batched.observer import BatchObserver, overlaid
from tfq.envs.checked_env import Arrival, OpenEpisode, Steps, as_info, blamed, holds_mask, why_not_five
from tfq.envs.diagnostics.hazards import hazards_of
from tfq.envs.diagnostics.shared_state import FEWEST_STEPS, Copy
from tfq.envs.factory import NUM_ENVS, SEED, EnvRecipe
from tfq.envs.infos import BatchedInfos, overlaid_info
from tfq.envs.instances import layers_of
from tfq.envs.lifetime import OpenedEnv
from tfq.envs.observer import MASK_METHOD
from tfq.spaces.action_spaces import describe_actions
from tfq.spaces.actions import for_env
from tfq.spaces.observations import MASK, MaskSource, Observation
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import RunError, UnfitEnvironment
from tfq.utils.limits import MOST_ENVS, require_at_most

log = logging.getLogger(__name__)

_FINAL_OBSERVATION, _FINAL_INFO = "final_obs", "final_info"
_DECLARE_MODE = 'Say how it resets, as in metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}'
IGNORES_SEED = (
    "The same seed and actions do not give the same episodes. So runs do not repeat or resume exactly, and two "
    "policies do not meet the same luck. Draw from self.np_random, after super().reset(seed=seed). If the seed is "
    f"fixed when the environment is made, as in envpool, give the factory the arguments num_envs and {SEED}."
)


class BatchedEnvs:
    """Every step gives the final observation of an episode that has ended, whatever the mode.

    With next-step autoreset, the next step resets that copy while the others move. In the other two modes, which
    `restarts_at_once` says, `restart` has to come between. `opened` is the recipe's environment, if that is made.
    """

    copies: Sequence[Copy] = ()

    def __init__(self, recipe: EnvRecipe, opened: OpenedEnv | None = None) -> None:
        self.recipe, self.opened = recipe, opened or OpenedEnv(recipe)
        self.raw: Any = None
        # With stacks, and with the final observations of ended episodes. The frames are as the environment gave them.
        self._observation: Observation = {}
        self._latest_frames: Observation = {}
        self._is_made_for_each_seed = False
        try:
            self._inspect()
            self.repeats = self._plays_the_same_twice()
            if not self.repeats and recipe.takes(NUM_ENVS) and recipe.takes(SEED):
                self._is_made_for_each_seed = True
                self.repeats = self._plays_the_same_twice()
        except BaseException:
            self.close()
            raise

    @property
    def env(self) -> Any:
        return self.opened.env

    def _inspect(self) -> None:
        env, recipe = self.env, self.recipe
        for name in ("single_observation_space", "single_action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise UnfitEnvironment(f"{recipe.name} is batched, so it needs a {name} from gymnasium.spaces.")
        self.n_envs = self._count_copies()
        self._nobody, self._everybody = np.zeros(self.n_envs, bool), np.ones(self.n_envs, bool)
        self._all_rows = np.arange(self.n_envs)
        # These two hold ordinary copies, and share their `metadata` with whatever else has the same class.
        self.seeds_each_copy = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        mode = env.unwrapped.autoreset_mode if self.seeds_each_copy else env.metadata.get("autoreset_mode")
        self._mode = None if mode is None else self._read_mode(mode)
        self.restarts_at_once = self._mode in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED)
        actions = describe_actions(env.single_action_space)
        source = self._find_mask() if actions.discrete else None
        spec = EnvSpec.of(env.single_observation_space, actions, recipe.frame_stack, source, recipe.lists)
        if spec.observations.lists:
            raise UnfitEnvironment(f"{recipe.name} is batched, and only a single environment may have a list.")
        self.spec, self.hazards = replace(spec, is_batched=True), hazards_of(recipe, env)
        self._observer = BatchObserver(self.spec, self.n_envs, recipe.is_strict)

    def _count_copies(self) -> int:
        count, name = getattr(self.env, "num_envs", None), self.recipe.name
        if not isinstance(count, int | np.integer) or count < 1:
            raise UnfitEnvironment(f"{name} is batched, so it needs num_envs, the number of its copies.")
        require_at_most(int(count), MOST_ENVS, name, "copies", "Make fewer.")
        if self.recipe.takes(NUM_ENVS) and count != self.recipe.num_envs:
            raise UnfitEnvironment(f"{name} was given num_envs={self.recipe.num_envs}, and made {count} copies.")
        return int(count)

    def _read_mode(self, mode: Any) -> AutoresetMode:
        try:
            return AutoresetMode(mode)
        except ValueError:
            raise UnfitEnvironment(f"{self.recipe.name} has the autoreset_mode {mode!r}. {_DECLARE_MODE}.") from None

    def _find_mask(self) -> MaskSource | None:
        if holds_mask(self.env.single_observation_space):
            return "observation"
        info = self._reset(0)[1]
        has_method = any(hasattr(layer, MASK_METHOD) for layer in layers_of(self.env))
        if has_method or (self.seeds_each_copy and all(self.env.unwrapped.call("has_wrapper_attr", MASK_METHOD))):
            return "method"
        return None if info.get(MASK) is None else "info"

    def _mask_beside(self, info: Mapping[str, Any]) -> Any:
        if self.spec.observations.mask_source != "method":
            return info.get(MASK)
        with self.opened.surroundings:
            if owner := next((layer for layer in layers_of(self.env) if hasattr(layer, MASK_METHOD)), None):
                mask = getattr(owner, MASK_METHOD)
                return mask() if callable(mask) else mask
            return np.fromiter(self.env.unwrapped.call(MASK_METHOD), object)

    def _plays_the_same_twice(self) -> bool:
        """Says whether `reset` honours its seed."""

        def play() -> list[bytes]:
            random, steps = np.random.default_rng(0), [self.reset(0)]
            while len(steps) <= FEWEST_STEPS and not self._ended.any():
                steps.append(self.advance(self.random_actions(random)))
            return [np.asarray(part).tobytes() for each in steps for part in (*each[0].values(), each[1])]

        try:
            repeats = play() == play()
        except Exception as error:
            raise blamed(error, "one of its first steps") from error.__cause__
        self._ended = self._nobody
        return repeats

    def random_actions(self, random: np.random.Generator) -> np.ndarray:
        """Draws a legal action for each copy."""
        actions = self.spec.actions
        return np.asarray(actions.to_env(actions.random_choice(self.n_envs, self._observation.get(MASK), random), np))

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        """It takes a seed only if every copy is to be reset. Where `restart` is due, this call is that."""
        # Making the environment again at the end of each horizon could take longer than playing it.
        if len(seeds) == self.n_envs and not (self._is_made_for_each_seed and self._ended.all()):
            return self.reset(seeds[0])
        return self.restart() if self.is_restart_due else self.advance(actions)

    @property
    def is_restart_due(self) -> bool:
        return self.restarts_at_once and bool(self._ended.any())

    def reset(self, seed: int | list[int]) -> Steps:
        """Begins an episode in every copy. A list of seeds is for an environment that `seeds_each_copy`."""
        if self._is_made_for_each_seed:
            self.opened.close()
            self.opened = OpenedEnv(replace(self.recipe, kwargs={**self.recipe.kwargs, SEED: seed}))
        self.raw, info = self._reset(seed)
        self._observation = {}
        return self._begun(self._frames(self.raw, info), info, self._everybody)

    def _reset(self, seed: int | list[int]) -> tuple[Any, Mapping[str, Any]]:
        with warnings.catch_warnings():
            # tfq finds that out itself, and says what to do.
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            return self.opened.reset(seed)

    def restart(self) -> Steps:
        """Begins new episodes in the copies that have ended. The others stand still."""
        ended, info = self._ended, self._info
        if self._mode is AutoresetMode.SAME_STEP:
            return self._begun(self._latest_frames, info, ended)
        with self.opened.surroundings:
            self.raw, new = self.env.reset(options={"reset_mask": ended.copy()})
        info = overlaid_info(info, new, ended)
        frames = self._frames(self.raw, info)
        if not all(np.array_equal(rows[~ended], self._latest_frames[name][~ended]) for name, rows in frames.items()):
            raise RunError('reset() must change only the copies in options["reset_mask"], and return all observations')
        return self._begun(frames, info, ended)

    def _frames(self, raw: Any, info: Mapping[str, Any]) -> Observation:
        return self._observer.frames(raw, self._mask_beside(info), self._nobody, self._nobody)

    def _begun(self, frames: Observation, info: Mapping[str, Any], begins: np.ndarray) -> Steps:
        if self.spec.observations.stacked:
            stacks = self._observer.stacked(self._observation, frames, begins)
            frames = overlaid(self._observation or stacks, stacks, begins)
        self._observation, self._ended = frames, self._nobody
        return (
            frames,
            np.zeros(self.n_envs),
            self._nobody,
            self._nobody,
            BatchedInfos(info, self.n_envs, self._all_rows),
        )

    def advance(self, actions: np.ndarray) -> Steps:
        """Steps every copy."""
        spec, resetting = self.spec, self._ended
        given = for_env(spec.actions, actions) if spec.actions.parts else actions.astype(spec.actions.dtype)
        with self.opened.surroundings:
            result = self.env.step(given)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise RunError(f"step() must return five values, as a single environment's does. {why_not_five(result)}")
        self.raw, rewards, terminations, truncations, _ = result
        info: Mapping[str, Any] = as_info(result[4])
        reward, terminated, truncated = self._outcomes(rewards, terminations, truncations, resetting)
        self._ended, self._info = terminated | truncated, info
        if self._mode is AutoresetMode.SAME_STEP:
            frames = self._latest_frames = self._frames(self.raw, info)
            if self._ended.any():
                frames, info = self._before_autoreset(frames, info, terminated)
        elif _FINAL_OBSERVATION in info:
            raise RunError(f"info has {_FINAL_OBSERVATION!r}, which belongs to same-step autoreset. {_DECLARE_MODE}")
        else:
            mask = self._mask_beside(info)
            frames = self._latest_frames = self._observer.frames(self.raw, mask, terminated, self._ended)
        self._observation = self._observer.stacked(self._observation, frames, resetting)
        return self._observation, reward, terminated, truncated, BatchedInfos(info, self.n_envs, self._all_rows)

    def _outcomes(self, rewards: Any, terminations: Any, truncations: Any, resetting: np.ndarray) -> list[np.ndarray]:
        reward = self._column(rewards, "the rewards", float)
        outcomes = [
            reward,
            self._column(terminations, "terminated", bool),
            self._column(truncations, "truncated", bool),
        ]
        if resetting.any():
            for column in outcomes:
                if self._mode is None and column[resetting].any():
                    raise RunError(f"the step after an episode's end pays, or ends another. {_DECLARE_MODE}")
                column[resetting] = 0
        if not np.isfinite(reward).all():
            raise RunError(f"a reward is {reward[~np.isfinite(reward)][0]}")
        return outcomes

    def _column(self, values: Any, name: str, dtype: type) -> np.ndarray:
        try:
            return np.asarray(values).astype(dtype).reshape(self.n_envs)
        except (TypeError, ValueError):
            raise RunError(f"{name} must be one number for each of {self.n_envs} copies, not {values!r:.80}") from None

    def _before_autoreset(
        self, frames: Observation, info: Mapping[str, Any], terminated: np.ndarray
    ) -> tuple[Observation, Mapping[str, Any]]:
        """Returns the frames and the info as they were before the ended copies began again."""
        ended, final_info = self._ended, info.get(_FINAL_INFO)
        if info.get(_FINAL_OBSERVATION) is not None:
            mask = as_info(final_info).get(MASK)
            frames = self._observer.with_final(frames, info[_FINAL_OBSERVATION], mask, terminated, ended)
        elif (ended & ~terminated).any():
            raise RunError(f"a truncated episode is valued from its end, so info[{_FINAL_OBSERVATION!r}] is needed")
        return frames, info if final_info is None else overlaid_info(info, as_info(final_info), ended)

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        """Only episodes that all began at one reset can be played again, since one seed serves all copies."""
        lost: dict[int, Arrival | None] = dict.fromkeys(episodes)
        self._ended = self._nobody
        if self._is_made_for_each_seed and not episodes:
            log.warning("The environment begins anew from another seed, so this run differs from an uninterrupted one.")
        if len(episodes) < self.n_envs or len({len(actions) for _, actions in episodes.values()}) > 1:
            return lost
        observation, totals = self.reset(episodes[0][0])[:2]
        for actions in np.stack([actions for _, actions in episodes.values()], 1):
            observation, reward = self.advance(actions)[:2]
            totals = np.add(totals, reward)
            if self._ended.any():
                self._ended = self._nobody
                return lost
        return {row: ({name: rows[row] for name, rows in observation.items()}, totals[row]) for row in episodes}

    def close(self) -> None:
        self.opened.close()
