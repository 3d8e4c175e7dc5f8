"""Finding out whether two copies of an environment share state, by playing one with and without the other."""

import hashlib
import itertools
import random
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfq.envs.actions import for_step
from tfq.envs.generators import generators_kept
from tfq.envs.observations import MASK
from tfq.envs.player import EnvSpec, Outcome

FEWEST_STEPS, MOST_STEPS = 8, 1000
# Whether each further play is interrupted. The order has no period, so neither chance nor a cycle of episodes fits it.
_CONFIRMATION = [bit == "1" for bit in "00101100011101001101"]


class Copy(Protocol):
    spec: EnvSpec

    def reset(self, seed: int) -> Outcome: ...

    def step(self, action: Any) -> Outcome: ...


class Trial(NamedTuple):
    """The first `fewest` steps may be interrupted. Play goes on to an episode's end, which a shared counter moves."""

    fewest: int = FEWEST_STEPS
    most: int = FEWEST_STEPS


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
    return f"Copies of {name} disturb each other: resetting one changes another's episode. They share {cause}."


def sharing(one: Copy, other: Copy, trial: Trial) -> Sharing:
    """`other` is only ever reset: whatever an episode depends on, a reset has to write."""
    alone = play_through(one, trial)
    if alone is None or play_through(one, trial, other.reset) == alone:
        return Sharing.NOTHING

    def reset_apart(seed: int) -> None:
        with generators_kept(getattr(one, "env", None)):
            other.reset(seed)

    for found, interrupt in ((Sharing.STATE, reset_apart), (Sharing.GENERATOR, other.reset)):
        if all((play_through(one, trial, interrupt if each else None) != alone) == each for each in _CONFIRMATION):
            return found
    return Sharing.NOTHING if all(play_through(one, trial) in (alone, None) for _ in range(2)) else Sharing.UNKNOWN


def play_through(copy: Copy, trial: Trial, interrupt: Callable[[int], Any] | None = None) -> bytes | None:
    """A digest of fixed random play. None after an error, which training will meet and report with its step."""
    digest, actions = hashlib.sha256(), copy.spec.actions
    choosing, seeds, is_over = np.random.default_rng(0), itertools.count(1), True
    has_ended = False
    try:
        with generators_kept():
            random.seed(0)
            np.random.seed(0)
            for step in range(trial.most):
                if step >= trial.fewest and has_ended:
                    break
                if is_over:
                    observation = copy.reset(next(seeds))[0]
                if interrupt and step < trial.fewest:
                    interrupt(MOST_STEPS + step)
                choice = actions.random_choice(1, observation[MASK][None] if MASK in observation else None, choosing)
                observation, reward, terminated, truncated, _ = copy.step(
                    for_step(actions, actions.to_env(choice, np))[0]
                )
                is_over = terminated or truncated
                has_ended |= is_over
                for part in (*observation.values(), np.array([reward, terminated, truncated])):
                    digest.update(part.tobytes())
    except Exception:
        return None
    return digest.digest()
