"""Several environments behind one step: in this process, in subprocesses, or batched."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from tfq.envs.batched.episodes import FirstOfBatch
from tfq.envs.checked_env import Arrival, CheckedEnv, OpenEpisode, Outcome, Steps
from tfq.envs.diagnostics.shared_state import FEWEST_STEPS, MOST_ROUNDS, Copy, Sharing, Trial, shared_state, sharing
from tfq.envs.factory import EnvRecipe, EnvSource, WrapperEntry
from tfq.envs.turns import open_copy
from tfq.envs.vector import native_atari
from tfq.envs.vector.native import native_envs
from tfq.envs.vector.subprocess import SubprocessEnv, Workers
from tfq.spaces.actions import for_step
from tfq.spaces.spec import EnvSpec
from tfq.utils.errors import TfqError, UnfitEnvironment, UsageError
from tfq.utils.limits import MOST_ENVS, MOST_FRAMES
from tfq.utils.machine import require_room, usable_cores

# With fewer, its threads gain less than it loses by loading the ROM again for each episode's seed.
_CORES_FOR_NATIVE_ATARI = 2
# Python with NumPy and Gymnasium.
_BYTES_OF_A_WORKER = 30e6


class Envs(Protocol):
    spec: EnvSpec
    n_envs: int
    hazards: list[str]
    """What would spoil a run, though nothing fails."""
    restarts_at_once: bool
    """Whether a step that resets some environments leaves the others where they are."""

    @property
    def copies(self) -> Sequence[Copy]:
        """The copies that can be played one by one."""

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        """Resets the environments that have an entry in `seeds`, and steps the others."""

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        """`CheckedEnv.replay` for each of these environments. The others may be left in any state."""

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
    """Returns copies of an environment for a `Collector`.

    Args:
        env: An id, `module:factory`, an environment, or a function that makes one.
        n_envs: How many copies to make.
        vec_env: Where they run: `auto`, `sync`, `subprocess` or `native`, as for the setting.
        env_kwargs: The arguments of the environment.
        wrappers: The wrappers to put around each copy, innermost first.
        frame_stack: How many of the latest observations the policy sees at once.
    """
    for name, value, most in (("n_envs", n_envs, MOST_ENVS), ("frame_stack", frame_stack, MOST_FRAMES)):
        if not 1 <= value <= most:
            raise UsageError(f"{name} must be at least 1 and at most {most:,}, not {value}.")
    recipe = EnvRecipe(env, env_kwargs or {}, wrappers, frame_stack, is_strict=True)
    envs = vectorise(recipe, n_envs, vec_env)
    if envs.spec.agents:
        envs.close()
        raise UsageError(
            f"{recipe.name} is a team, which tfq.train takes. A Collector plays one agent in each environment."
        )
    if sharing_among(envs, Trial(FEWEST_STEPS, MOST_ROUNDS * FEWEST_STEPS)) is Sharing.STATE:
        envs.close()
        raise UnfitEnvironment(shared_state(recipe.name, isinstance(envs, SyncEnvs)))
    return envs


def automatic_kind(recipe: EnvRecipe, n_envs: int) -> str:
    gains = min(n_envs, usable_cores()) >= _CORES_FOR_NATIVE_ATARI
    return "native" if gains and not native_atari.obstacle(recipe) else "sync"


def vectorise(recipe: EnvRecipe, n_envs: int, vec_env: str) -> Envs:
    native = native_atari.NativeAtari if recipe.atari else native_envs
    kinds: dict[str, Any] = {"sync": _in_this_process, "subprocess": SubprocessEnvs, "native": native}
    kinds["auto"] = kinds[automatic_kind(recipe, n_envs)]
    if vec_env not in kinds:
        raise UsageError(f"vec_env must be one of {', '.join(kinds)}, not {vec_env!r}.")
    return kinds[vec_env](recipe, n_envs)


def _in_this_process(recipe: EnvRecipe, n_envs: int) -> Envs:
    """A batched environment may have its own number of copies."""
    recipe = replace(recipe, num_envs=n_envs)
    first = open_copy(recipe, watches=True)
    return first.batch if isinstance(first, FirstOfBatch) else SyncEnvs(recipe, n_envs, first)


def sharing_among(envs: Envs, trial: Trial) -> Sharing:
    """Plays the first copy twice, and more often if the second seems to disturb it."""
    return sharing(envs.copies[0], envs.copies[1], trial) if len(envs.copies) > 1 else Sharing.NOTHING


def further_copy(recipe: EnvRecipe) -> CheckedEnv:
    """Opens a copy while one of the same recipe is open already, so that a failure cannot lie in the recipe."""
    try:
        return open_copy(recipe)
    except TfqError:
        raise
    except Exception as error:
        raise _only_one(recipe, f"{type(error).__name__}: {error}") from error


def _only_one(recipe: EnvRecipe, cause: str) -> UnfitEnvironment:
    return UnfitEnvironment(
        f"One copy of {recipe.name} could be made, but not another ({cause}). If only one may exist at a time, "
        "set n_envs=1 and eval_freq=0, since evaluation needs a copy too."
    )


def common_spec(recipe: EnvRecipe, specs: Iterable[EnvSpec]) -> EnvSpec:
    first, *others = specs
    if any(other != first for other in others):
        raise UnfitEnvironment(f"Copies of {recipe.name} differ in their spaces or masks. One policy needs them alike.")
    return first


def stacked_outcomes(outcomes: Sequence[Outcome]) -> Steps:
    if len(outcomes) == 1:
        # The usual case for replay. A copy's arrays are copies already, so they only need a batch axis.
        only, reward, ended, cut, info = outcomes[0]
        return {name: array[None] for name, array in only.items()}, (reward,), (ended,), (cut,), (info,)
    observations, rewards, terminated, truncated, infos = zip(*outcomes, strict=True)
    observation = {name: np.array([each[name] for each in observations]) for name in observations[0]}
    return observation, rewards, terminated, truncated, infos


class SyncEnvs:
    restarts_at_once = False

    def __init__(self, recipe: EnvRecipe, n_envs: int, first: CheckedEnv) -> None:
        self.copies: list[CheckedEnv] = []
        with ExitStack() as opened:
            for index in range(n_envs):
                self.copies.append(further_copy(recipe) if index else first)
                opened.callback(self.copies[-1].close)
            self.spec = common_spec(recipe, (env.spec for env in self.copies))
            self._opened = opened.pop_all()
        self.n_envs, self.hazards = n_envs, self.copies[0].hazards

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        each = for_step(self.spec.actions, actions)
        if not seeds:
            return stacked_outcomes([env.step(action) for env, action in zip(self.copies, each, strict=True)])
        copies = enumerate(self.copies)
        return stacked_outcomes([env.reset(seeds[i]) if i in seeds else env.step(each[i]) for i, env in copies])

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        return {
            i: self.copies[i].replay(seed, for_step(self.spec.actions, actions))
            for i, (seed, actions) in episodes.items()
        }

    def close(self) -> None:
        self._opened.close()


class SubprocessEnvs:
    restarts_at_once = False

    def __init__(self, recipe: EnvRecipe, n_envs: int) -> None:
        recipe.resolve()
        require_room({f"n_envs={n_envs} with vec_env=subprocess": n_envs * _BYTES_OF_A_WORKER})
        self._workers = Workers(recipe, n_envs)
        made = [each for each in self._workers.made if not isinstance(each, TfqError)]
        try:
            for failure in (each for each in self._workers.made if isinstance(each, TfqError)):
                raise _only_one(recipe, str(failure).splitlines()[-1]) if made else failure
            self.spec = common_spec(recipe, (spec for spec, _ in made))
            if self.spec.is_batched:
                raise UsageError(f"{recipe.name} is batched, so it runs its copies itself. Leave out vec_env.")
        except TfqError:
            self.close()
            raise
        self.n_envs, self.hazards = n_envs, made[0][1]
        self.copies = [SubprocessEnv(self._workers, index, self.spec) for index in range(n_envs)]

    def step(self, actions: np.ndarray, seeds: Mapping[int, int]) -> Steps:
        each = for_step(self.spec.actions, actions)
        calls = {i: ("reset", seeds[i]) if i in seeds else ("step", each[i]) for i in range(self.n_envs)}
        return stacked_outcomes(self._workers.call(calls))

    def replay(self, episodes: Mapping[int, OpenEpisode]) -> dict[int, Arrival | None]:
        calls = {i: ("replay", seed, for_step(self.spec.actions, actions)) for i, (seed, actions) in episodes.items()}
        return dict(zip(calls, self._workers.call(calls), strict=True))

    def close(self) -> None:
        self._workers.close()
