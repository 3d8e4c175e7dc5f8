"""Finding out whether two copies of an environment share state, by playing one with and without the other."""

import copy
import hashlib
import itertools
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from tfq.envs.checked_env import Outcome
from tfq.envs.instances import layers_of
from tfq.envs.multi_agent import ACTS
from tfq.spaces.actions import for_step
from tfq.spaces.observations import MASK, Observation
from tfq.spaces.spec import EnvSpec

FEWEST_STEPS, MOST_STEPS, MOST_ROUNDS = 8, 1000, 12
# Whether each further play is interrupted. The order has no period, so neither chance nor a cycle of episodes fits it.
_CONFIRMATION = [bit == "1" for bit in "00101100011101001101"]
_FEWEST_CONFIRMATIONS = 5
# Past this, only the plays that are needed for a verdict go on. They have all repeated by then, so leaving some out
# cannot change the run.
_SECONDS = 2.0


@contextmanager
def generators_kept(holders: Iterable[Any] = ()) -> Iterator[None]:
    """Puts back Python's and NumPy's generators, and those that are attributes of `holders`."""
    named = [
        (owner, name, value, copy.deepcopy(value))
        for owner in holders
        for name, value in list(vars(owner).items())
        if type(value) in (np.random.Generator, np.random.RandomState, random.Random)
    ]
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for owner, name, generator, before in named:
            if vars(owner).get(name) is not generator:
                setattr(owner, name, generator)
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = before.bit_generator.state
            elif isinstance(generator, random.Random):
                generator.setstate(before.getstate())
            else:
                generator.set_state(before.get_state(legacy=False))


def holders_of_generators(env: gym.Env | None) -> list[Any]:
    """The environment's layers with their classes, modules and spaces, and every module that is the user's own."""
    modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    installed = (sys.prefix, sys.base_prefix)
    own = [module for module in modules if not (vars(module).get("__file__") or sys.prefix).startswith(installed)]
    return [*own, *(_holders_in(env) if env else ())]


def _holders_in(env: gym.Env) -> Iterator[Any]:
    for layer in layers_of(env):
        classes = type(layer).__mro__
        yield from (layer, *classes, *filter(None, (sys.modules.get(each.__module__) for each in classes)))
        for space in (getattr(layer, name, None) for name in ("observation_space", "action_space")):
            # A team has methods under these names.
            yield from _parts(space) if isinstance(space, gym.Space) else ()


def _parts(space: gym.Space) -> Iterator[gym.Space]:
    yield space
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for part in space.values() if isinstance(space, gym.spaces.Dict) else space:
            yield from _parts(part)


class Copy(Protocol):
    spec: EnvSpec

    def reset(self, seed: int) -> Outcome: ...

    def step(self, action: Any) -> Outcome: ...


class Trial(NamedTuple):
    """How much may be played. A play goes on to an episode's end, which is where a shared counter or goal shows."""

    longest: int = FEWEST_STEPS
    steps: int = 0  # in all further rounds, which are needed since another's goal may be the same by chance


class Playthrough(NamedTuple):
    digest: bytes
    steps: int


class Sharing(Enum):
    NOTHING = auto()
    GENERATOR = auto()
    STATE = auto()
    UNKNOWN = auto()


WARNINGS = {
    Sharing.GENERATOR: (
        "The environment draws from a random generator that its copies share. So an episode does not depend "
        "on its seed alone, and a resumed run will differ. Draw from self.np_random."
    ),
    Sharing.UNKNOWN: (
        "The same seed and actions do not give the same episode. So runs do not repeat or resume exactly, and tfq "
        "cannot tell whether copies of the environment disturb each other. Draw from self.np_random."
    ),
}


def shared_state(name: str, in_one_process: bool) -> str:
    if in_one_process:
        cause = "a global, a class attribute or a file. Keep the state on self, or set vec_env=subprocess or n_envs=1"
    else:
        cause = "a file or a server, since they do so across processes. Give each its own, or set n_envs=1"
    return f"Copies of {name} disturb each other: playing one changes another's episode. They share {cause}."


def sharing(one: Copy, other: Copy, trial: Trial, other_steps: bool = True, finds_cause: bool = True) -> Sharing:
    """Before each of the first steps of `one`, `other` is reset, and perhaps takes a step. The cause takes seconds."""
    deadline, alone = time.monotonic() + _SECONDS, play_through(one, trial)
    if alone is None:
        return Sharing.NOTHING

    def differs(round_: int, keeping: Callable[[], AbstractContextManager[Any]] = nullcontext) -> bool:
        def interrupt(step: int) -> None:
            with keeping():
                observation = other.reset(seed := MOST_STEPS * (1 + round_) + step)[0]
                if other_steps:
                    _step(other, observation, np.random.default_rng(seed))

        return play_through(one, trial, interrupt) != alone

    rounds = _in_time(range(min(max(trial.steps // alone.steps, 1), MOST_ROUNDS)), 1, deadline)
    if (suspect := next((round_ for round_ in rounds if differs(round_)), None)) is None:
        return Sharing.NOTHING
    if not finds_cause:
        return Sharing.UNKNOWN
    if (again := play_through(one, trial)) != alone:
        return Sharing.UNKNOWN if again else Sharing.NOTHING
    apart = partial(generators_kept, holders_of_generators(getattr(one, "env", None)))
    if not differs(suspect, apart):
        return Sharing.GENERATOR
    for is_interrupted in _in_time(_CONFIRMATION, _FEWEST_CONFIRMATIONS, deadline):
        if not (differs(suspect, apart) if is_interrupted else play_through(one, trial) == alone):
            return Sharing.UNKNOWN
    return Sharing.STATE


def _in_time(items: Iterable[Any], fewest: int, deadline: float) -> Iterator[Any]:
    for index, item in enumerate(items):
        if index < fewest or time.monotonic() < deadline:
            yield item


def play_through(copy: Copy, trial: Trial, interrupt: Callable[[int], Any] | None = None) -> Playthrough | None:
    """Fixed random play. None after an error, which training will meet and report with its step."""
    digest, choosing, seeds = hashlib.sha256(), np.random.default_rng(0), itertools.count(1)
    steps, is_over, has_ended = 0, True, False
    try:
        with generators_kept():
            random.seed(0)
            np.random.seed(0)
            while steps < (FEWEST_STEPS if has_ended else trial.longest):
                if is_over:
                    observation = copy.reset(next(seeds))[0]
                if interrupt and steps < FEWEST_STEPS:
                    interrupt(steps)
                observation, reward, terminated, truncated, _ = _step(copy, observation, choosing)
                steps, is_over = steps + 1, terminated or truncated
                has_ended |= is_over
                for part in (*observation.values(), np.array([reward, terminated, truncated])):
                    digest.update(part.tobytes())
    except Exception:
        return None
    return Playthrough(digest.digest(), steps)


def _step(copy: Copy, observation: Observation, choosing: np.random.Generator) -> Outcome:
    actions = copy.spec.actions
    if ACTS in observation:
        choices = actions.random_choice(copy.spec.agents, observation.get(MASK), choosing)
        return copy.step(for_step(actions, actions.to_env(choices, np)[None])[0])
    choice = actions.random_choice(1, observation[MASK][None] if MASK in observation else None, choosing)
    return copy.step(for_step(actions, actions.to_env(choice, np))[0])
